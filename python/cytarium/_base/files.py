"""Writing files so that a reader never meets half of one."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
"""The errors of a full disk."""


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a hidden path to write to, which replaces `path` only if the block succeeds."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise ValueError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if target.is_dir():
        raise ValueError(f"Cannot write {path}: it is a folder. Give a file name.")
    draft = target.with_name(f".{target.name}.{os.urandom(4).hex()}.partial")
    try:
        yield draft
        draft.replace(target)
    except OSError as error:
        if error.errno in NO_ROOM and error.filename in (None, str(draft)):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        draft.unlink(missing_ok=True)
