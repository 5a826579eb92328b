"""The `cytarium` command."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from cytarium.cli.commands import app
from cytarium.cli.terminal import readable

# The kinds of error that bad input, a full disk, a missing extra or a missing GPU gives.
_EXPECTED = (ValueError, OSError, ImportError, RuntimeError)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run a command and exit. An error is one message and status 1."""
    # Imports and figures make many objects and little garbage.
    gc.set_threshold(50_000)
    # At exit, Python would search all of them for garbage.
    atexit.register(gc.freeze)
    if sys.platform == "linux":
        # Graphics drivers look there for a display, and print errors if it is not set.
        os.environ.setdefault("XDG_RUNTIME_DIR", os.devnull)
    try:
        # Only the files are patterns, and the library expands those.
        app(arguments, prog_name="cytarium", windows_expand_args=False)
    except MemoryError:
        sys.exit("Error: there is not enough memory. Try fewer --threads, or a smaller --grid.")
    except Exception as error:
        if os.environ.get("CYTARIUM_TRACEBACK"):
            raise
        if isinstance(error, _EXPECTED):
            sys.exit(f"Error: {readable(str(error))}")
        sys.exit(
            f"Error: {type(error).__name__}: {readable(str(error))}\n"
            "Set CYTARIUM_TRACEBACK=1 to see where this happened."
        )
    sys.exit(0)
