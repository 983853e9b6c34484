"""What the commands print."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table

from askew.card import Card
from askew.detection.results import Detections
from askew.evaluation.scoring import Evaluation

if TYPE_CHECKING:
    from askew.demo import Demo


def _print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, heading in enumerate(headings):
        table.add_column(heading, justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    Console(markup=False, highlight=False, emoji=False).print(table)


def print_counts(found: Detections, card: Card, output: object) -> None:
    if len(found):
        _print_table(("class", "found"), ((k, f"{n:,}") for k, n in found.counts().items()))
    scenes = f"{len(found.scenes):,} scene{'s' * (len(found.scenes) != 1)}"
    print(
        f"Wrote {len(found):,} boxes in {scenes} to {output} "
        f"({card.architecture}, {card.precision})."
    )


def print_evaluation(result: Evaluation) -> None:
    _print_table(
        ("class", "objects", "detections", "recall", "AP"),
        (
            (
                name,
                f"{c.objects:,}",
                f"{c.detections:,}",
                f"{100 * c.recall:.1f}",
                f"{100 * c.ap:.2f}",
            )
            for name, c in result.classes.items()
        ),
    )
    print(f"\nmAP {100 * result.map:.2f} ({result.rule})")


def print_demo(demo: "Demo") -> None:
    print_counts(demo.found, demo.card, demo.geojson)
    print(f"Detection took {demo.seconds:.1f} s for {demo.size[0]:,} x {demo.size[1]:,} px.\n")
    if demo.evaluation:
        print_evaluation(demo.evaluation)
        print(f"{demo.caveat}\n")
    print(f"Look at {demo.picture}")
