"""The cluster of each node, and the clusters' names."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import Self, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cytarium._base.checks import listing
from cytarium._base.model import State

Labels: TypeAlias = NDArray[np.int32]
Choice: TypeAlias = int | str | Iterable[int | str]
"""One or more clusters, each by its number or its name."""

COLUMNS = ("cluster", "cluster_name")


@dataclass(frozen=True, eq=False)
class Clusters:
    """A cluster number for each node, and names for some of the numbers."""

    of_node: Labels
    method: str
    """The method of `metacluster` that made them."""
    names: Mapping[int, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.of_node.setflags(write=False)

    @classmethod
    def by_size(cls, groups: NDArray[np.integer], sizes: NDArray[np.float64], method: str) -> Self:
        """Number the nodes' `groups` from 0, the largest sum of `sizes` first."""
        _, first, dense = np.unique(groups, return_index=True, return_inverse=True)
        order = np.lexsort((first, -np.bincount(dense, sizes)))
        return cls(np.argsort(order).astype(np.int32)[dense], method)

    @cached_property
    def labels(self) -> dict[int, str]:
        """Each cluster's name, or its number as text."""
        return {n: self.names.get(n, str(n)) for n in np.unique(self.of_node).tolist()}

    @cached_property
    def columns(self) -> list[pl.Series]:
        """`cluster` and, once there are names, `cluster_name`, with a value per node."""
        columns = [pl.Series(COLUMNS[0], self.of_node)]
        if self.names:
            kind = pl.Enum(list(dict.fromkeys(self.labels.values())))
            columns.append(pl.Series(COLUMNS[1], [self.labels[n] for n in self.of_node], kind))
        return columns

    def find(self, choice: Choice) -> list[int]:
        """Return the numbers of the chosen clusters, ascending."""
        found: set[int] = set()
        for item in choice if _several(choice) else [choice]:  # type: ignore[union-attr]
            if isinstance(item, str):
                numbers = [n for n, label in self.labels.items() if label == item]
            else:
                known = isinstance(item, Integral) and not isinstance(item, bool)
                numbers = [n for n in self.labels if known and n == item]
            if not numbers:
                choices = [*self.labels, *dict.fromkeys(self.names.values())]
                raise ValueError(
                    f"There is no cluster {item!r}. Choose from {listing(choices, 80)}."
                )
            found.update(numbers)
        if not found:
            raise ValueError("No cluster was chosen. Give at least one number or name.")
        return sorted(found)

    def named(self, names: Mapping[int, str] | Mapping[str, str]) -> Self:
        """Add `names`, whose keys are numbers or earlier names."""
        if not isinstance(names, Mapping):
            raise ValueError(f"`names` must map clusters to names, as {{0: 'T'}}, not {names!r}.")
        given = dict(self.names)
        for key, name in names.items():
            if not isinstance(name, str) or not name.strip():
                raise ValueError(f"The name of cluster {key!r} must be text, not {name!r}.")
            given.update(dict.fromkeys(self.find(key), str(name)))
        for number, label in self.labels.items():
            if number not in given and label in given.values():
                raise ValueError(
                    f"The name {label!r} stands for the unnamed cluster {number}. "
                    "Choose another name, or name that cluster too."
                )
        return replace(self, names=dict(sorted(given.items())))

    def merged(self, choice: Choice, name: str | None) -> Self:
        """Give the chosen clusters the lowest of their numbers."""
        numbers = self.find(choice)
        earlier = dict.fromkeys(self.names[n] for n in numbers if n in self.names)
        if name is None and earlier:
            name = " + ".join(earlier)
        of_node = np.where(np.isin(self.of_node, numbers), np.int32(numbers[0]), self.of_node)
        merged = type(self)(
            of_node, self.method, {n: x for n, x in self.names.items() if n not in numbers}
        )
        return merged if name is None else merged.named({numbers[0]: name})

    def state(self) -> State:
        return {"of_node": self.of_node, "method": self.method, "names": list(self.names.items())}

    @classmethod
    def from_state(cls, state: State, nodes: int) -> Self:
        if state["of_node"].shape != (nodes,):
            raise ValueError("the clusters do not match the nodes")
        return cls(state["of_node"].astype(np.int32), state["method"]).named(dict(state["names"]))


def _several(choice: object) -> bool:
    return isinstance(choice, Iterable) and not isinstance(choice, str)
