"""The public functions, which join the parts. Each imports only what it needs."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any

import numpy as np

from askew.card import INT8_FILE, ONNX_FILE, SHIPPED, WEIGHTS_FILE, Card, model_file
from askew.detection.calibration import DEFAULT_SCORE
from askew.detection.merging import Merging
from askew.detection.pipeline import Search
from askew.detection.results import Detections
from askew.detection.stored import read_detections
from askew.detection.survey import Viewing, files, survey, survey_mosaic
from askew.detection.windows import Tiling
from askew.evaluation.scoring import Evaluation, score
from askew.labels.datasets import ALL_SPLITS, read_labels, read_truth
from askew.labels.types import DetectionTable, spaceless
from askew.scenes.array import ArrayScene, borrowed
from askew.scenes.bands import Bands, channels, parse_bands
from askew.scenes.sources import IMAGE_SUFFIXES, find_scenes
from askew.support.errors import AskewError
from askew.support.files import PathLike, check_writable, existing
from askew.support.progress import bar
from askew.support.settings import require

if TYPE_CHECKING:
    from askew.conversion import Conversion
    from askew.detection.detector import Detector
    from askew.models.network import Architecture
    from askew.scenes.scene import Scene
    from askew.training.run import Run

DEFAULT_MODEL = "askew-n"
_TRAIN_EXTRA = ("torch", "timm", "safetensors", "accelerate", "cv2")


def _need_train_extra(work: str, *more: str) -> None:
    for module in (*_TRAIN_EXTRA, *more):
        if find_spec(module) is None:
            raise AskewError(
                f"{work} needs askew's train extra ({module} is missing). "
                'In askew\'s folder, run: pip install ".[train]"'
            )


def _paths(given: PathLike | Iterable[PathLike]) -> list[PathLike]:
    return [given] if isinstance(given, str | os.PathLike) else list(given)


def load(
    model: PathLike = DEFAULT_MODEL, *, device: str = "cpu", precision: str = "auto"
) -> Detector:
    """Load a shipped model's name, a model file or a run folder, ready to detect.

    On the CPU, ONNX runs in OpenVINO: `int8` for a shipped model and otherwise `fp32`, unless
    `precision` says which. On `cuda`, the PyTorch weights run, by default in `fp16`.
    """
    on_cpu = device == "cpu"
    choices = ("auto", "fp32", "int8" if on_cpu else "fp16")
    require(precision in choices, f"precision={precision}: on {device}, use {', '.join(choices)}.")
    if not on_cpu:
        path = model_file(model, WEIGHTS_FILE)
    elif precision == "int8" or (
        precision == "auto" and isinstance(model, str) and model in SHIPPED
    ):
        path = model_file(model, INT8_FILE)
    else:
        path = model_file(model, ONNX_FILE, WEIGHTS_FILE)

    detector: Detector
    if path.suffix.lower() == ".onnx":
        require(on_cpu, f"{path}: ONNX runs on the CPU. On {device}, give {WEIGHTS_FILE}.")
        from askew.detection.runtime import OnnxDetector

        detector = OnnxDetector(path)
    else:
        _require_weights(path)
        _need_train_extra(f"Running {path.name} on {device}")
        from askew.models.runtime import load_detector

        detector = load_detector(path, device, half=not on_cpu and precision != "fp32")
    require(
        precision in ("auto", detector.card.precision),
        f"{path}: is {detector.card.precision}, not {precision}. Leave --precision out.",
    )
    return detector


def _require_weights(path: Path) -> None:
    require(
        path.suffix.lower() == ".safetensors",
        f"{path}: not an askew model. Give the .onnx or .safetensors file that askew train wrote.",
    )


def detect(
    scene: PathLike | Iterable[PathLike] | np.ndarray,
    model: Detector | PathLike = DEFAULT_MODEL,
    *,
    score: float = DEFAULT_SCORE,
    classes: Sequence[str] | None = None,
    bands: str | Sequence[int] | None = None,
    gsd: float | None = None,
    aoi: PathLike | None = None,
    mosaic: bool = False,
    window: int | None = None,
    overlap: int | None = None,
    tta: bool = False,
    merge: str = Merging.method,
    edge_factor: float = Merging.edge_factor,
    edge_margin: float = Merging.edge_margin,
    progress: bool = False,
) -> Detections:
    """Find objects in an (H, W, C) array, an image file, a folder, or a list of paths.

    Boxes scoring under `score`, not of `classes`, or centred outside the polygons in the file
    `aoi`, are left out. `bands` count from 1. `gsd` states the metres that a pixel spans. With
    `mosaic`, the files are sheets of one scene. Of several scenes, one that cannot be read gives
    a warning and an entry in the result's `failed`.

    `window` and `overlap`, in pixels, default to what the model asks for. `tta` searches three
    scales at four quarter turns. `merge="nms"` joins windows and passes by NMS alone. A box within
    `edge_margin` pixels of a window's inner side has its score multiplied by `edge_factor`.
    """
    require(0 < score <= 1, f"score={score}: give a value above 0 and at most 1, such as 0.25.")
    merging = Merging(method=merge, edge_factor=edge_factor, edge_margin=edge_margin)
    paths = {} if isinstance(scene, np.ndarray) else find_scenes(_paths(scene))
    require(bool(paths) or not mosaic, "mosaic needs georeferenced files.")
    detector = load(model) if isinstance(model, str | os.PathLike) else model
    card, area = detector.card, None
    chosen = parse_bands(card.bands if bands is None else bands)
    require(
        channels(chosen) == channels(card.bands),
        f"bands={_as_text(chosen)}: this model takes {channels(card.bands)} bands.",
    )
    wanted = None if classes is None else _labels_of(classes, card)
    if aoi is not None:
        from askew.scenes.area import Area

        area = Area(existing(aoi))
    viewing = Viewing(gsd=gsd, known=card.gsd, area=area)
    search = Search(
        detector, Tiling.for_model(card.running, window, overlap, tta=tta), merging, score
    )
    with bar("Detecting", shown=progress) as display:
        if isinstance(scene, np.ndarray):
            source = ("The array", partial(ArrayScene, scene, chosen))
            found = survey({"array": source}, search, viewing, display.show)
            found.openers = {"array": borrowed(scene, chosen)}
        elif mosaic:
            found = survey_mosaic(paths, chosen, search, viewing, display.show)
        else:
            found = survey(files(paths, chosen), search, viewing, display.show)
    found.openers |= _openers(paths, chosen)
    found.inputs = [*paths.values(), *([area.path] if area else [])]
    return found if wanted is None else found.where(lambda boxes: np.isin(boxes.labels, wanted))


def _openers(paths: Mapping[str, Path], bands: Bands) -> dict[str, Callable[[], Scene]]:
    return {name: opener for name, (_, opener) in files(paths, bands).items()}


def _labels_of(classes: Sequence[str], card: Card) -> list[int]:
    known = [spaceless(name) for name in card.classes]
    names = [classes] if isinstance(classes, str) else classes
    for name in names:
        require(
            spaceless(name) in known,
            f"The model has no class {name!r}. It has: {', '.join(known)}.",
        )
    return [known.index(spaceless(name)) for name in names]


def evaluate(
    truth: PathLike,
    detections: Detections | PathLike,
    *,
    metric: str = "dota",
    images: PathLike | None = None,
    report: PathLike | None = None,
) -> Evaluation:
    """Score detections, or anything they were saved as, against labels.

    `metric` is `dota` or `coco`. `images` is the folder of the images, needed only for YOLO-OBB
    or vector labels that lie apart. Of a data set with splits, the validation split is scored.
    `report` names an HTML page to write, which explains the score.
    """
    if report is not None:
        require(Path(report).suffix.lower() in (".html", ".htm"), f"{report}: name an .html file.")
        check_writable(Path(report))
    dataset, table = read_truth(truth, images), _table(detections)
    result = score(dataset, table, metric)
    if report is not None:
        from askew.viewer.report import save_report

        save_report(Path(report), result, dataset, table)
    return result


def _table(detections: Detections | PathLike) -> DetectionTable:
    return detections.table() if isinstance(detections, Detections) else read_detections(detections)


def view(
    scene: PathLike | np.ndarray,
    detections: Detections | PathLike | None = None,
    *,
    truth: PathLike | None = None,
    out: PathLike | None = None,
    score: float = DEFAULT_SCORE,
    bands: str | Sequence[int] | None = None,
    port: int = 0,
    browser: bool = True,
) -> None:
    """Show a scene, or a folder of them, with its detections and its true labels.

    `out` names an `.html` page or a `.png` or `.jpg` picture to write. Without it, the viewer is
    served on loopback until Ctrl-C. `score` is a picture's threshold, and where the slider starts.
    """
    from askew.viewer import viewing
    from askew.viewer.gallery import Gallery

    require(0 <= score <= 1, f"score={score}: give a value from 0 to 1, such as 0.25.")
    chosen, images = parse_bands(bands), None
    if isinstance(scene, np.ndarray):
        require(truth is None, "True labels are paired by file name. Give the image's path.")
        paths, openers = {}, {"array": borrowed(scene, chosen)}
    else:
        paths = find_scenes([scene])
        openers, images = _openers(paths, chosen), Path(scene)
    if out is not None:
        viewing.check_target(Path(out), len(openers))
        check_writable(Path(out), paths.values())
    labels = {} if truth is None else read_labels(truth, ALL_SPLITS, images, lenient=True)
    table = None if detections is None else _table(detections)
    gallery = Gallery(openers, table, list(labels.values()))
    if out is None:
        viewing.serve(gallery, score, port, browser=browser)
    else:
        viewing.save(gallery, score, Path(out))


def convert(
    source: PathLike,
    target: PathLike,
    *,
    from_format: str | None = None,
    to_format: str | None = None,
    images: PathLike | None = None,
) -> Conversion:
    """Write labels or detections in another format, and count what it could not carry.

    `from_format` picks among the formats in one folder. `to_format` defaults by suffix: `.json`
    is COCO, `.xml` CVAT, `.geojson` GeoJSON, and a folder DOTA. `images` is the images' folder.
    """
    from askew import conversion

    folder = None if images is None else existing(images)
    return conversion.convert(Path(source), Path(target), from_format, to_format, folder)


def inspect(what: PathLike, *, images: PathLike | None = None) -> dict[str, Any]:
    """Describe a model, a scene or a data set. A data set's report lists its `problems`."""
    from askew import inspection

    path = Path(what)
    files = (WEIGHTS_FILE, ONNX_FILE, INT8_FILE)
    is_model = path.suffix.lower() in (".onnx", ".safetensors") or (
        what in SHIPPED and not path.exists()
    )
    if is_model or any((path / name).is_file() for name in files):
        return inspection.describe_model(load(model_file(what, *files[::-1])).card)
    if existing(path).is_file() and path.suffix.lower() in IMAGE_SUFFIXES:
        return inspection.describe_scene(path)
    return inspection.describe_data(path, None if images is None else existing(images))


def train(
    data: PathLike | Iterable[PathLike] | None,
    out: PathLike,
    *,
    model: str | Architecture | None = None,
    init: PathLike | None = None,
    val: PathLike | None = None,
    bands: str | Sequence[int] | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    recipe: str | None = None,
    settings: Mapping[str, object] | None = None,
    device: str = "auto",
    resume: bool = False,
    seed: int | None = None,
    progress: bool = True,
) -> Run:
    """Train on one or more labelled folders, into the run folder `out`.

    The defaults are `model="askew-n"`, `recipe="fast"`, `seed=0` and `init="imagenet"`, or
    `"scratch"` for a YOLO11.
    Without `val`, the data's validation split is used, or scenes are held out; `val="none"`
    trains on everything. `bands`, counted from 1, replace the scenes' colours.
    `settings` overrides fields of the model or the recipe. With
    `resume`, the run continues as it was started, and `data` may be None.
    """
    _need_train_extra("Training", "matplotlib", "onnx", "onnxscript", "onnxruntime")
    # PyTorch's threads spin while they wait for one another, which stalls training whenever
    # another program takes a core. OpenMP reads this once, as PyTorch is imported.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    from askew.training.checkpoint import Options
    from askew.training.data import NO_VALIDATION
    from askew.training.run import run_training

    own, name = (None, model) if model is None or isinstance(model, str) else (model, model.name)
    if val is not None and val != NO_VALIDATION:
        val = Path(val).absolute()
    options = Options(
        data=tuple(str(Path(path).absolute()) for path in _paths(data or [])) or None,
        val=None if val is None else str(val),
        model=name,
        init=None if init is None else str(Path(init)),
        bands=None if bands is None else _as_text(parse_bands(bands)),
        recipe=recipe,
        epochs=epochs,
        minutes=minutes,
        seed=seed,
        settings={key: _as_text(value) for key, value in settings.items()} if settings else None,
    )
    return run_training(
        Path(out), options, own=own, device=device, resume=resume, progress=progress
    )


def _as_text(value: object) -> str:
    """Spell a setting as the command line does."""
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return "none" if value is None else str(value)


def export(model: PathLike, out: PathLike, *, int8: PathLike | None = None) -> Path:
    """Write a model as standard ONNX, for any batch and window size, checked against its source.

    With `int8`, it is quantised, calibrated on crops of that training data.
    """
    source, target = model_file(model, WEIGHTS_FILE), Path(out)
    require(source.suffix.lower() != ".onnx", f"{source}: is ONNX already. Give {WEIGHTS_FILE}.")
    _require_weights(source)
    require(target.suffix.lower() == ".onnx" and not target.is_dir(), f"{out}: name an .onnx file.")
    check_writable(target)
    _need_train_extra("Export", "onnx", "onnxscript", "onnxruntime", *(["nncf"] if int8 else []))
    from askew.models.export import export_onnx
    from askew.models.weights import load_network
    from askew.training.crops import calibration_crops
    from askew.training.data import NO_VALIDATION, load_data
    from askew.training.scenes import TrainingScenes

    network, card = load_network(source)
    crops = None
    if int8 is not None:
        data = load_data([str(Path(int8))], NO_VALIDATION, 0, 0)
        scenes = TrainingScenes(data.train, parse_bands(card.bands))
        count, grid = network.calibration_crops, network.calibration_grid
        crops = calibration_crops(scenes, count, median(card.running.scales), grid)
    export_onnx(network, card, target, crops)
    return target
