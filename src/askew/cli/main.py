"""The `askew` command. Imports wait until a command runs, so that `--help` is quick."""

import io
import json
import sys
import warnings
from pathlib import Path
from typing import Any

import click
from click import argument, option

import askew
from askew.support.errors import AskewError, AskewWarning


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="askew")
def app() -> None:
    """Find rotated objects in aerial and satellite imagery."""


@app.command()
@argument("scenes", metavar="SCENE...", nargs=-1, required=True)
@option(
    "-o",
    "--output",
    metavar="OUT",
    help=".geojson, .csv, or a folder or .zip of DOTA Task 1 files.",
)
@option("--model", default="askew-n", help="A shipped model, a model file or a run folder.")
@option("--score", type=float, help="Lowest score kept.  [default: 0.25; 0.02 for Task 1 files]")
@option("--classes", help="Keep only these, as ship,harbor.")
@option("--window", type=int, help="Largest side of a window, in pixels.")
@option("--overlap", type=int, help="Least overlap of windows, in pixels.")
@option(
    "--tta", is_flag=True, help="Search three scales at four quarter turns: slower, and better."
)
@option("--merge", default="fuse", help="fuse, or nms to join windows and passes by NMS alone.")
@option("--edge-factor", default=0.8, help="Multiplies scores at a window's inner side.")
@option("--edge-margin", default=2.0, help="How near that side, in pixels.")
@option("--device", default="cpu", help="cpu, cuda or cuda:N.")
@option("--precision", default="auto", help="fp32, int8 (on the CPU) or fp16 (on CUDA).")
def detect(
    scenes: tuple[str, ...],
    output: str | None,
    model: str,
    score: float | None,
    classes: str | None,
    device: str,
    precision: str,
    **search: Any,
) -> None:
    """Find objects in scenes of any size.

    A SCENE is an image or a folder of them. Without -o, the boxes are printed as CSV.
    """
    from askew.cli.reports import print_counts
    from askew.detection import outputs
    from askew.detection.pipeline import DEFAULT_SCORE, SCORING_SCORE

    detector = askew.load(model, device=device, precision=precision)
    kind = None if output is None else outputs.check_output(output, detector.card.classes)[1]
    if score is None:
        score = SCORING_SCORE if kind in ("task1", "zip") else DEFAULT_SCORE
    wanted = None if classes is None else classes.split(",")
    found = askew.detect(scenes, detector, score=score, classes=wanted, progress=True, **search)
    if output is None:
        outputs.write_csv(sys.stdout, found.rows())
        return
    found.save(output)
    print_counts(found, detector.card, output)
    if kind == "geojson" and not any(scene.georeference for scene in found.scenes):
        print("note: no scene is georeferenced, so the outlines are in pixels.", file=sys.stderr)


@app.command()
@argument("data", nargs=-1)
@option("-o", "--output", metavar="RUN", required=True, help="The run folder.")
@option(
    "--model",
    help="askew-n, oriented-rcnn, bif-rcnn, yolo11{n,s,m,l,x}-obb or rotated-yolo11{n,s,m,l,x}."
    "  [default: askew-n]",
)
@option(
    "--init",
    help="imagenet, shipped, scratch, a run or its weights."
    "  [default: imagenet; scratch for YOLO11]",
)
@option("--val", metavar="DATA|none", help="Validation data.  [default: DATA's own, or held out]")
@option("--epochs", type=int, help="How long to train.  [default: the recipe's, mostly 12]")
@option("--minutes", type=float, help="Fit the schedule to this time instead.")
@option("--recipe", help="fast, or the model's published one, paper.  [default: fast]")
@option("--set", "changes", metavar="KEY=VALUE", multiple=True, help="Change any setting.")
@option("--device", default="auto", help="cpu, cuda or cuda:N.")
@option("--resume", is_flag=True, help="Continue RUN as it was started.")
@option("--seed", type=int, help="Seeds the weights, crops and hold-out.  [default: 0]")
def train(data: tuple[str, ...], output: str, changes: tuple[str, ...], **options: Any) -> None:
    """Train a model on your own labels.

    DATA is a DOTA or YOLO-OBB folder, or a data.yaml. Scenes need no tiling.
    """
    for change in changes:
        if "=" not in change:
            raise AskewError(f"--set {change}: write it as KEY=VALUE.")
    run = askew.train(data, output, settings=dict(c.split("=", 1) for c in changes), **options)
    scored = "" if run.map is None else f", with a validation mAP of {100 * run.map:.1f}"
    print(f"Saved the model in {run.folder}{scored}.")


@app.command()
@argument("truth")
@argument("detections")
@option("--metric", default="dota", help="dota, or coco for AP over IoU 0.5 to 0.95.")
@option("--images", metavar="DIR", help="The images, if they lie apart from YOLO-OBB labels.")
@option("--json", "as_json", is_flag=True, help="Print JSON, in fractions of one.")
def evaluate(truth: str, detections: str, metric: str, images: str | None, as_json: bool) -> None:
    """Score detections against labels, on whole scenes.

    TRUTH is a DOTA or YOLO-OBB folder, or a data.yaml. DETECTIONS is anything that detect writes.
    """
    from askew.cli.reports import print_evaluation

    result = askew.evaluate(truth, detections, metric=metric, images=images)
    if as_json:
        print(json.dumps(result.to_dict(), indent=2))
    else:
        print_evaluation(result)
    for note in result.notes:
        print(f"note: {note}", file=sys.stderr)


@app.command()
@argument("model")
@option("-o", "--output", metavar="FILE.onnx", required=True, help="The file to write.")
@option("--int8", metavar="DATA", help="Quantise, calibrating on this training data.")
def export(model: str, output: str, int8: str | None) -> None:
    """Write a model as standard ONNX.

    MODEL is a run folder, its model.safetensors, or a shipped model.
    """
    path = askew.export(model, output, int8=int8)
    print(f"Wrote {path} ({path.stat().st_size / 1e6:.1f} MB), checked against its source.")


@app.command()
@argument("scene", type=Path, required=False)
@option("-o", "--output", metavar="DIR", type=Path, default="askew-demo", help="Where to write.")
def demo(scene: Path | None, output: Path) -> None:
    """Detect in a drawn scene, or in SCENE, and draw the result."""
    from askew.cli.reports import print_demo
    from askew.demo import run_demo

    print_demo(run_demo(output, scene))


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"warning: {message}", file=sys.stderr)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # what is piped is as a saved file would be
    warnings.showwarning = _show_warning
    warnings.simplefilter("default", AskewWarning)
    try:
        app(prog_name="askew")
    except AskewError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        sys.exit(f"error: {place}{error.strerror or error}.")
