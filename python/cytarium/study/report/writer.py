"""Drawing a report's pictures, which is most of a small run's time, on several cores."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from multiprocessing import current_process
from pathlib import Path

from cytarium._base.processes import process_pool
from cytarium._base.progress import progress
from cytarium._base.runtime import threads
from cytarium.study.command import Command
from cytarium.study.folder import FIGURES, PICTURE, REPORT
from cytarium.study.log import Log
from cytarium.study.privacy import ShortPaths
from cytarium.study.report.contents import Contents
from cytarium.study.report.drawing import Image, Picture
from cytarium.study.report.page import render
from cytarium.study.report.pictures import pictures

_MOST_PROCESSES = 3


class ReportWriter(ExitStack):
    """Other processes, which load matplotlib while the run fits and labels, and then draw."""

    def __init__(self) -> None:
        super().__init__()
        self._feeders = self.enter_context(ThreadPoolExecutor(_MOST_PROCESSES))
        # A daemon, such as a Dask worker, may have no children.
        count = 0 if current_process().daemon else min(threads() - 1, _MOST_PROCESSES)
        self._pools: list[Executor] = []
        with suppress(OSError):
            for _ in range(count):
                self._pools.append(self.enter_context(process_pool(1, "cytarium.plot", __name__)))

    def write(
        self, contents: Contents, folder: Path, command: Command, log: Log, short: ShortPaths
    ) -> None:
        """Write the main picture, the report, and each of its pictures as a vector file."""
        images = self._draw(pictures(contents), log)
        (folder / PICTURE).write_bytes(images["main"].content)
        (folder / FIGURES).mkdir()
        for name, image in images.items():
            (folder / FIGURES / f"{name}.svg").write_bytes(image.vector)
        told = Log(None, [*map(short.within, log.choices)], [*map(short.within, log.notes)])
        page = render(contents, images, command.line(short.of), command, told)
        (folder / REPORT).write_text(page, "utf-8", "xmlcharrefreplace")

    def _draw(self, wanted: Sequence[Picture], log: Log) -> dict[str, Image]:
        waiting, images = deque(wanted), dict[str, Image]()

        def feed(pool: Executor) -> None:
            # What fails is drawn again at the end, where its error can be shown.
            with suppress(Exception):
                while True:
                    picture = waiting.pop()
                    images[picture.name] = pool.submit(picture.draw).result()

        feeding = [self._feeders.submit(feed, pool) for pool in self._pools]
        with progress("Drawing pictures", len(wanted)) as advance:
            while True:
                try:
                    picture = waiting.popleft()
                except IndexError:
                    break
                with suppress(ValueError):
                    images[picture.name] = picture.draw()
                advance(1 + len(feeding))
        for future in feeding:
            future.result()
        for picture in wanted:
            try:
                images[picture.name] = images.get(picture.name) or picture.draw()
            except ValueError as error:
                if picture.name == "main":
                    raise
                log.note(f"The report lacks its picture {picture.name!r}. {error}")
            else:
                for note in images[picture.name].notes:
                    log.note(note)
        return images
