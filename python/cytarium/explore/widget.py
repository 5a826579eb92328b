"""The explorer in a notebook. It talks through the kernel, so no port opens."""

import json
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from anywidget import AnyWidget

from cytarium._base.files import PathLike
from cytarium.explore.history import History
from cytarium.explore.model import Exploration
from cytarium.explore.page import module, static
from cytarium.explore.session import Session


class Explorer(AnyWidget):  # type: ignore[misc]
    """What `cytarium.explore` returns."""

    _esm = module("notebook.js")
    _css = static("style.css")

    def __init__(self, start: Exploration, folder: PathLike | None) -> None:
        super().__init__()
        self._session = Session(start, folder)
        # A long step leaves the kernel free, to draw and to cancel it.
        self._workers = ThreadPoolExecutor(8, "cytarium-explore")
        self.on_msg(lambda _, asked, __: self._workers.submit(self._answer, asked))

    @property
    def exploration(self) -> Exploration:
        """The cells and models as they are on the screen."""
        return self._history.state

    @property
    def script(self) -> str:
        """Python that repeats the steps."""
        return self._history.script()

    @property
    def _history(self) -> History:
        return self._session.history

    def _answer(self, asked: dict[str, Any]) -> None:
        answer, pixels = self._session.handle(asked["message"])
        self.send({"id": asked["id"], "answer": json.dumps(answer)}, [pixels] * bool(pixels))
