"""The steps of an exploration: undone and redone, kept in a file, and written as a script."""

import json
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from cytarium._base.checks import one_of
from cytarium._base.files import atomic
from cytarium.explore.model import Exploration
from cytarium.som.selection import Selection

JOURNAL, SCRIPT = "steps.json", "steps.py"

# The methods of `Exploration` that are steps, and how each is described.
_STEPS = {
    "name_selection": "Name the selection {name}",
    "drop_selection": "Remove the selection {name}",
    "dissect": "Dissect {name}",
    "drop_map": "Remove the map {name}",
    "recluster": "Make {k} clusters",
    "merge_clusters": "Merge clusters",
    "name_cluster": "Name the cluster {name}",
    "pin_cut": "Move the cut on {marker}",
    "set_table": "Edit the marker table",
    "give_type": "Give cells the type {cell_type}",
    "move_gate": "Move the {step} gate",
}

_SCRIPT = '''"""Repeats the steps that were taken in the explorer."""

from pathlib import Path

from cytarium import Exploration, Selection


def repeat(study: Exploration) -> Exploration:
{steps}    return study
'''
_FOR_RUN = """

if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    repeat(Exploration.open(here.parent)).save(here)
"""


class Action(NamedTuple):
    """A method of `Exploration`, with its arguments as plain data."""

    method: str
    arguments: dict[str, Any]

    def __str__(self) -> str:
        return _STEPS[self.method].format_map(self.arguments)

    def after(self, state: Exploration) -> Exploration:
        method = getattr(state, one_of("step", self.method, _STEPS))
        made: Exploration = method(**self._given())
        return made

    def code(self) -> str:
        """Return the call. `after` has accepted its names, and `repr` keeps its values text."""
        given = ", ".join(f"{name}={value!r}" for name, value in self._given().items())
        return f"    study = study.{self.method}({given})\n"

    def _given(self) -> dict[str, Any]:
        return {
            name: Selection.from_state(value) if name == "selection" else value
            for name, value in self.arguments.items()
        }


class History:
    """Steps, of which the first `done` lead to `state`. Each change is written before it counts."""

    def __init__(self, start: Exploration, folder: Path | None) -> None:
        self.steps: list[Action] = []
        self.done, self.groups_seen = 0, False
        self.notices: list[str] = []
        self._states, self._path = [start], folder and folder / JOURNAL
        self._written = self._on_disk()
        if self._written is not None:
            self._resume(self._written)

    @property
    def state(self) -> Exploration:
        return self._states[self.done]

    def add(self, step: Action, state: Exploration) -> None:
        """Record a step that led to `state`. What was undone can no longer be redone."""
        steps = [*self.steps[: self.done], step]
        self._write(steps, len(steps), self.groups_seen)
        self._states = [*self._states[: self.done + 1], state]
        self.steps, self.done = steps, len(steps)

    def reach(self, done: int) -> Exploration:
        """Return the state after so many steps."""
        if not 0 <= done <= len(self.steps):
            raise ValueError(f"There is nothing to {'undo' if done < 0 else 'redo'}.")
        while len(self._states) <= done:
            self._states.append(self.steps[len(self._states) - 1].after(self._states[-1]))
        return self._states[done]

    def go(self, done: int) -> None:
        """Undo or redo, to a state that has been reached."""
        self._write(self.steps, done, self.groups_seen)
        self.done = done

    def see_groups(self) -> None:
        """Note that selections are exploratory from now on."""
        if not self.groups_seen:
            self._write(self.steps, self.done, True)
            self.groups_seen = True

    def script(self) -> str:
        """Return Python that repeats the steps that are done."""
        text = _SCRIPT.format(steps="".join(step.code() for step in self.steps[: self.done]))
        run = self.state.origin.folder
        return text + _FOR_RUN if run else text.replace("from pathlib import Path\n\n", "", 1)

    def _on_disk(self) -> bytes | None:
        return self._path.read_bytes() if self._path and self._path.exists() else None

    def _write(self, steps: list[Action], done: int, groups_seen: bool) -> None:
        if self._path is None:
            return
        if self._on_disk() not in (None, self._written):
            raise ValueError("Another explorer has changed this study. Start this one again.")
        mark = self._states[0].origin.mark
        record = {"cells": mark, "groups_seen": groups_seen, "done": done, "steps": steps}
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with atomic(self._path) as draft:
            draft.write_bytes(text := json.dumps(record).encode())
        self._written = text

    def _resume(self, text: bytes) -> None:
        assert self._path is not None
        try:
            record = json.loads(text)
            if record["cells"] != self._states[0].origin.mark:
                raise ValueError("they were taken on other results")
            self.steps = [Action(*step) for step in record["steps"]]
            self.reach(record["done"])
            self.done, self.groups_seen = record["done"], record["groups_seen"]
        except (ValueError, LookupError, TypeError) as error:
            spares = (self._path.with_stem(f"steps.kept{n}") for n in count(1))
            spare = self._path.rename(next(path for path in spares if not path.exists()))
            self.steps, self._states = [], self._states[:1]
            self.notices.append(f"The earlier steps do not apply: {error}. See {spare.name}.")
