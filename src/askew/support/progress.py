"""Progress and notes, on standard error."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as rich
from rich.console import Console

_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str) -> None:
    _console.print(message)


class Bar:
    """A task that runs from 0 to 1, with a line of detail."""

    def __init__(self, display: rich.Progress, title: str) -> None:
        self._display = display
        self._task = display.add_task(title, total=1.0, detail="")

    def show(self, done: float, detail: str = "") -> None:
        self._display.update(self._task, completed=done, detail=detail)


@contextmanager
def bar(title: str, *, shown: bool) -> Iterator[Bar]:
    """Show a progress bar if standard error is a terminal or a notebook."""
    with rich.Progress(
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(),
        rich.TaskProgressColumn(),
        rich.TimeRemainingColumn(),
        rich.TextColumn("{task.fields[detail]}", markup=False),
        console=_console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
        disable=not (shown and (_console.is_terminal or _console.is_jupyter)),
    ) as display:
        yield Bar(display, title)
