"""Progress bars: shown in a terminal or a notebook once a call proves slow, never in a pipe."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial

_PATIENCE_SECONDS = 0.5
_screen = threading.Lock()

watcher: ContextVar[Callable[[str, float | None], None] | None] = ContextVar(
    "watcher", default=None
)
"""Is told what is being done and the share that is finished, in place of a bar. It may raise."""


@contextmanager
def progress(description: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yield a function that reports finished work, in the unit of `total`.

    One bar shows at a time: the outermost, and only on the main thread.
    """
    done = 0.0
    if tell := watcher.get():

        def report(amount: float) -> None:
            nonlocal done
            done += amount
            tell(description, done / total if total else None)

        report(0)
        yield report
        return

    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    on_main = threading.current_thread() is threading.main_thread()
    if not (watched and on_main and _screen.acquire(blocking=False)):
        yield lambda _: None
        return

    due = time.monotonic() + _PATIENCE_SECONDS
    update: Callable[..., None] | None = None

    def advance(amount: float) -> None:
        nonlocal done, update
        done += amount
        if update is None and time.monotonic() > due:
            from rich.console import Console
            from rich.markup import escape
            from rich.progress import Progress

            bar = stack.enter_context(Progress(console=Console(stderr=True), transient=True))
            update = partial(bar.update, bar.add_task(escape(description), total=total))
        if update is not None:
            update(completed=done)

    with ExitStack() as stack:
        stack.callback(_screen.release)
        yield advance
