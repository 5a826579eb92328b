"""Drawing a report's pictures, which is most of a small run's time, on several cores."""

import os
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from cytarium._base.drawers import drawers
from cytarium._base.progress import progress
from cytarium._base.runtime import FOREVER
from cytarium.study.command import Command
from cytarium.study.folder import FIGURES, PICTURE, REPORT
from cytarium.study.jobs import on_worker
from cytarium.study.log import Log
from cytarium.study.privacy import ShortPaths
from cytarium.study.report.contents import Contents
from cytarium.study.report.drawing import MAIN, Image, Picture
from cytarium.study.report.page import render
from cytarium.study.report.pictures import pictures

_MOST_WORKERS = 32


class ReportWriter(ExitStack):
    """Other processes, which draw each picture as soon as the run has all that it shows.

    They are those of the `executor`, if there is one. The files go to `folder`.
    """

    def __init__(self, executor: Executor | None, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._started: dict[str, Future[Image | None]] = {}
        self._helps = executor is None
        self._pool, count = (
            self.enter_context(drawers()) if self._helps else (executor, _MOST_WORKERS)
        )
        # A picture waits here until a process is free, so that this one can still take it.
        self._feeders = ThreadPoolExecutor(max(count, 1))
        self.callback(self._feeders.shutdown, wait=False, cancel_futures=True)

    def start(self, wanted: Iterable[Picture]) -> None:
        """Have pictures drawn while the run goes on."""
        for picture in wanted:
            if self._pool and picture.name not in self._started:
                job = partial(picture.draw_outside, os.getpid())
                handing = partial(on_worker, self._pool, job, self._folder)
                self._started[picture.name] = self._feeders.submit(handing)

    def write(self, contents: Contents, command: Command, log: Log, short: ShortPaths) -> None:
        """Write the main picture, the report, and each of its pictures as a vector file."""
        images, folder = self._draw(pictures(contents), log), self._folder
        (folder / PICTURE).write_bytes(images[MAIN].png)
        (folder / FIGURES).mkdir()
        for name, image in images.items():
            (folder / FIGURES / f"{name}.svg").write_bytes(image.svg)
        told = Log(None, [*map(short.within, log.choices)], [*map(short.within, log.notes)])
        page = render(contents, images, command.line(short.of), command, told)
        (folder / REPORT).write_text(page, "utf-8", "xmlcharrefreplace")

    def _draw(self, wanted: Sequence[Picture], log: Log) -> dict[str, Image]:
        self.start(wanted)
        images, named = dict[str, Image | None](), {picture.name: picture for picture in wanted}
        # What fails is drawn again at the end, where its error can be shown.
        with progress("Drawing pictures", len(wanted)) as advance:
            for name in reversed(self._started or named):
                future = self._started.get(name)
                with suppress(Exception):
                    if future is None or (self._helps and future.cancel()):
                        images[name] = named[name].draw()
                    else:
                        images[name] = future.result(FOREVER)
                advance(1)
        drawn = {}
        for picture in wanted:
            try:
                drawn[picture.name] = images.get(picture.name) or picture.draw()
            except ValueError as error:
                if picture.name == MAIN:
                    raise
                log.note(f"The report lacks its picture {picture.name!r}. {error}")
            else:
                for note in drawn[picture.name].notes:
                    log.note(note)
        return drawn
