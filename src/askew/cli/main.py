"""The `askew` command. Imports wait until a command runs, so that `--help` is quick."""

import json
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import askew
from askew.support.errors import AskewError, AskewWarning

app = typer.Typer(
    help="Find rotated objects in aerial and satellite imagery.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _output(help: str, metavar: str) -> Any:
    return Option("-o", "--output", help=help, metavar=metavar)


@app.command()
def detect(
    scenes: Annotated[list[Path], Argument(metavar="SCENE...", help="Image files or folders.")],
    output: Annotated[
        str | None,
        _output(
            ".geojson, .csv, or a folder for DOTA Task 1 files. Without it, CSV is printed.", "OUT"
        ),
    ] = None,
    model: Annotated[
        str, Option(help="A shipped model, a model file or a run folder.")
    ] = "askew-n",
    score: Annotated[
        float | None, Option(help="Lowest score kept.  [default: 0.25; 0.02 for Task 1 files]")
    ] = None,
    classes: Annotated[str | None, Option(help="Keep only these, as ship,harbor.")] = None,
    window: Annotated[int | None, Option(help="Largest window side, in pixels.")] = None,
    overlap: Annotated[int | None, Option(help="Least overlap of windows, in pixels.")] = None,
    device: Annotated[str, Option(help="cpu, cuda or cuda:N.")] = "cpu",
    precision: Annotated[str, Option(help="auto, fp32, int8 (CPU) or fp16 (CUDA).")] = "auto",
) -> None:
    """Find objects in scenes of any size."""
    from askew.cli.reports import print_counts
    from askew.detection import outputs
    from askew.detection.pipeline import DEFAULT_SCORE, SCORING_SCORE

    detector = askew.load(model, device=device, precision=precision)
    kind = None if output is None else outputs.check_output(output, detector.card.classes)[1]
    default = SCORING_SCORE if kind == "task1" else DEFAULT_SCORE
    found = askew.detect(
        scenes,
        detector,
        score=default if score is None else score,
        classes=None if classes is None else classes.split(","),
        window=window,
        overlap=overlap,
        progress=True,
    )
    if output is None:
        outputs.write_csv(sys.stdout, found.rows())
        return
    found.save(output)
    print_counts(found, detector.card, output)
    if kind == "geojson" and not any(scene.georeference for scene in found.scenes):
        print("note: no scene is georeferenced, so the outlines are in pixels.", file=sys.stderr)


@app.command()
def train(
    output: Annotated[Path, _output("The run folder.", "RUN")],
    data: Annotated[
        list[Path] | None, Argument(metavar="DATA...", help="Labelled folders, or data.yaml.")
    ] = None,
    model: Annotated[str | None, Option(help="The architecture.  [default: askew-n]")] = None,
    init: Annotated[
        str | None, Option(help="imagenet, shipped, scratch, a run or a file.  [default: imagenet]")
    ] = None,
    val: Annotated[
        str | None, Option(help="Validation data, or none.  [default: DATA's own, or held out]")
    ] = None,
    epochs: Annotated[int | None, Option(help="How long to train.  [default: 12]")] = None,
    minutes: Annotated[float | None, Option(help="Fit the schedule to this time instead.")] = None,
    recipe: Annotated[str | None, Option(help="The schedule.  [default: fast]")] = None,
    changes: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Change a setting of the model or the recipe."),
    ] = None,
    device: Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    resume: Annotated[bool, Option("--resume", help="Continue RUN as it was started.")] = False,
    seed: Annotated[
        int | None, Option(help="Seeds weights, crops and hold-out.  [default: 0]")
    ] = None,
) -> None:
    """Train a model on your own labels."""
    for change in changes or []:
        if "=" not in change:
            raise AskewError(f"--set {change}: write it as KEY=VALUE.")
    run = askew.train(
        data,
        output,
        model=model,
        init=init,
        val=val,
        epochs=epochs,
        minutes=minutes,
        recipe=recipe,
        settings=dict(change.split("=", 1) for change in changes or []),
        device=device,
        resume=resume,
        seed=seed,
    )
    scored = (
        "" if run.map is None else f", with a validation mAP of {100 * run.map:.1f} (DOTA rule)"
    )
    print(f"Saved the model in {run.folder}{scored}.")


@app.command()
def evaluate(
    truth: Annotated[Path, Argument(metavar="TRUTH", help="A labelled folder, or data.yaml.")],
    detections: Annotated[
        Path, Argument(metavar="DETECTIONS", help="Anything that detect writes.")
    ],
    metric: Annotated[str, Option(help="dota or coco.")] = "dota",
    images: Annotated[
        Path | None, Option(help="The images, if apart from YOLO-OBB labels.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON, in fractions of one.")] = False,
) -> None:
    """Score detections against labels, on whole scenes."""
    from askew.cli.reports import print_evaluation

    result = askew.evaluate(truth, detections, metric=metric, images=images)
    if as_json:
        print(json.dumps(result.to_dict(), indent=2))
    else:
        print_evaluation(result)
    for note in result.notes:
        print(f"note: {note}", file=sys.stderr)


@app.command()
def export(
    model: Annotated[str, Argument(metavar="MODEL", help="A run, weights or a shipped model.")],
    output: Annotated[Path, _output("The file to write.", "FILE.onnx")],
    int8: Annotated[
        Path | None, Option(metavar="DATA", help="Quantise, calibrating on this training data.")
    ] = None,
) -> None:
    """Write a model as standard ONNX."""
    path = askew.export(model, output, int8=int8)
    print(f"Wrote {path} ({path.stat().st_size / 1e6:.1f} MB), checked against its source.")


@app.command()
def demo(
    scene: Annotated[
        Path | None, Argument(metavar="[SCENE]", help="Your own image, instead of a drawn one.")
    ] = None,
    output: Annotated[Path, _output("The folder to write in.", "DIR")] = Path("askew-demo"),
) -> None:
    """Detect in a drawn scene, and write GeoJSON, a picture and the score."""
    from askew.cli.reports import print_demo
    from askew.demo import run_demo

    print_demo(run_demo(output, scene))


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"warning: {message}", file=sys.stderr)


def main() -> None:
    warnings.showwarning = _show_warning
    warnings.simplefilter("default", AskewWarning)
    try:
        app(prog_name="askew")
    except AskewError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        sys.exit(f"error: {place}{error.strerror or error}.")
