"""What reading files can raise, and how it warns."""

import sys
import warnings
from collections.abc import Sequence


class FcsError(ValueError):
    """A file is not FCS, or is damaged or cut short."""


class FcsWarning(UserWarning):
    """Files were read, and something about them is worth knowing."""


def warn(notes: Sequence[str]) -> None:
    """Give all of `notes` as one warning, from the line that called cytarium."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("cytarium."):
        level, frame = level + 1, frame.f_back
    if notes:
        warnings.warn("; ".join(notes) + ".", FcsWarning, stacklevel=level)
