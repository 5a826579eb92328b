"""A second Python process that runs calls for this one.

Unlike a process pool's, it does not run the user's script again, and it ends when its parent does,
even if that is killed.
"""

import os
import pickle
import subprocess
import sys
from contextlib import suppress


class Interpreter:
    """Starts at once, imports `modules`, and then runs one pickled call at a time."""

    def __init__(self, *modules: str) -> None:
        # Collecting garbage less often makes large imports quicker.
        code = f"import gc; gc.set_threshold(50_000); import {', '.join([__name__, *modules])}"
        path = os.pathsep.join(map(str, sys.path))
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"{code}; {__name__}._serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"},
        )

    def call(self, job: bytes) -> bytes:
        """Return the pickled result of a pickled function, or raise its error."""
        assert self._process.stdin and self._process.stdout
        try:
            pickle.dump(job, self._process.stdin)
            self._process.stdin.flush()
            outcome: bytes | Exception = pickle.load(self._process.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError) as error:
            raise ChildProcessError("A worker stopped, perhaps for lack of memory.") from error
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def close(self) -> None:
        """End the process, whatever it is doing."""
        self._process.kill()
        with suppress(OSError), self._process:
            pass


def run_pickled(job: bytes) -> bytes:
    """Call a pickled function, and pickle its result."""
    return pickle.dumps(pickle.loads(job)())


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        try:
            pickle.dump(run_pickled(pickle.load(sys.stdin.buffer)), answers)
        except Exception as error:
            pickle.dump(error, answers)
        answers.flush()
