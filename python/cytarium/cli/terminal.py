"""Writing to a terminal."""

import errno
import os
import re
import sys
from collections.abc import Iterable, Sequence

# How the library's messages name an argument, and how the command line does.
from cytarium._base.options import as_options


def readable(text: str) -> str:
    """Name arguments as options, and disarm any control character that a file brought."""
    return re.sub("[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\N{REPLACEMENT CHARACTER}", as_options(text))


def say(line: str = "") -> None:
    """Print a line. A reader that has left, as `head` does, stops no run."""
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(readable(line).encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.EINVAL):  # The second is how Windows says it.
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def say_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print rows in aligned columns."""
    lines = [header, *([str(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        say("  " + "  ".join(map(str.ljust, line, widths)).rstrip())
