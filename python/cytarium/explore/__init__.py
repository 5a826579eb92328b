"""Exploring and correcting a study by hand. Call `cytarium.explore(...)` for a notebook widget."""

import sys
from types import ModuleType
from typing import TYPE_CHECKING

from cytarium._base.cells import Frame
from cytarium._base.files import PathLike
from cytarium.explore.model import Exploration
from cytarium.explore.source import Maps
from cytarium.mondrian import Mondrian
from cytarium.study import Results

if TYPE_CHECKING:
    from cytarium.explore.widget import Explorer

__all__ = ["Exploration"]


class _Explore(ModuleType):
    """The package and its function have one name, so the package is called."""

    def __call__(
        self,
        data: PathLike | Results | Frame,
        som: Maps | None = None,
        gates: Mondrian | None = None,
        *,
        folder: PathLike | None = None,
    ) -> "Explorer":
        """Return the explorer as a notebook widget. Its `exploration` has what you made.

        Args:
            data: A run's folder or `Results`, or a frame of transformed cells.
            som: With a frame: its `Som`, `Dissection` or `Study`.
            gates: With a frame: its `Mondrian`, if any.
            folder: With a frame: where to keep each step, and what is saved or exported.
        """
        try:
            from cytarium.explore.widget import Explorer
        except ImportError as error:
            raise ImportError(
                "The widget needs `pip install 'cytarium[notebook]'`. "
                "The command `cytarium explore` works without it."
            ) from error
        return Explorer(Exploration.open(data, som, gates), folder)


sys.modules[__name__].__class__ = _Explore
