"""A progress bar on standard error, displayed only after DISPLAY_DELAY_SECONDS."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from time import monotonic
from typing import Any

lazy from rich.console import Console
lazy from rich.progress import Progress, TextColumn

from qqcover.errors import make_printable

DISPLAY_DELAY_SECONDS = 1.0
LOG_INTERVAL_SECONDS = 5.0  # used when standard error is not a terminal


@contextmanager
def show_progress(title: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a callback `update_progress(done, total)` that reports progress under `title`."""
    title = make_printable(title)
    start_time = monotonic()
    last_log_time = start_time
    bar: Any = None
    last_logged_count = 0
    with ExitStack() as stack:

        def update_progress(done: int, total: int) -> None:
            nonlocal bar, last_log_time, last_logged_count
            if monotonic() - start_time < DISPLAY_DELAY_SECONDS:
                return
            is_first_update = bar is None
            if is_first_update:
                bar = _create_bar(title)
                if not bar.disable:
                    stack.enter_context(bar)
            bar.update(bar.task_ids[0], completed=done, total=total)
            if bar.disable and (
                is_first_update
                or done == total > last_logged_count
                or monotonic() - last_log_time > LOG_INTERVAL_SECONDS
            ):
                last_log_time = monotonic()
                last_logged_count = done
                filled = "#" * (20 * done // total)
                print(f"{title} [{filled:<20}] {done / total:.0%}", file=sys.stderr, flush=True)

        yield update_progress


def _create_bar(title: str) -> Any:
    console = Console(stderr=True)
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        *Progress.get_default_columns()[1:],
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not (console.is_terminal or console.is_jupyter),
    )
    bar.add_task(title)
    return bar
