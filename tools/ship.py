"""Make the shipped model: `draw` its drawn training scenes, then `pack` a finished run.

The model card, src/askew/shipped/askew-n/README.md, gives the whole recipe.
"""

from dataclasses import asdict, replace
from pathlib import Path

import click

import askew
from askew.card import INT8_FILE, ONNX_FILE, SHIPPED, WEIGHTS_FILE
from askew.detection.calibration import SCORING_SCORE
from askew.labels.drawn import save_drawn
from askew.models.weights import load_network, save_weights

TERMS = "Trained on DOTA v1.0, whose images and labels are for academic use only."
DATA = ["part of the DOTA v1.0 training split", "drawn scenes"]
DRAWN_SEEDS = range(1, 9)  # the demo draws seed 0

app = click.Group()


@app.command()
@click.argument("folder", type=Path)
def draw(folder: Path) -> None:
    save_drawn(folder, DRAWN_SEEDS)


@app.command()
@click.argument("run", type=Path)
@click.argument("train", type=Path)
@click.argument("val", type=Path)
def pack(run: Path, train: Path, val: Path) -> None:
    """Write RUN into the package, calibrated on TRAIN, and print its card's table for VAL."""
    network, card = load_network(run / WEIGHTS_FILE)
    folder = SHIPPED[card.architecture]
    weights = folder / WEIGHTS_FILE

    def measure(file: str) -> dict:
        found = askew.detect(val / "images", folder / file, score=SCORING_SCORE, progress=True)
        return askew.evaluate(val, found).summary()

    # The ONNX files come from the rounded weights, so that all three are one model.
    card = replace(
        card,
        settings=asdict(network.settings),
        terms=TERMS,
        training=card.training | {"data": DATA},
    )
    save_weights(weights, network, card, half=True)
    exact = measure(WEIGHTS_FILE)
    save_weights(weights, network, replace(card, score=exact), half=True)
    askew.export(weights, folder / ONNX_FILE)
    askew.export(weights, folder / INT8_FILE, int8=train)

    columns = [measure(INT8_FILE), measure(ONNX_FILE)]
    print("| Class | INT8 | Float |\n|---|---|---|")
    for name in card.classes:
        print(f"| {name} |", *(f"{100 * scores['classes'][name]:.1f} |" for scores in columns))
    print("| **mAP** |", *(f"**{100 * scores['map']:.2f}** |" for scores in columns))


if __name__ == "__main__":
    app()
