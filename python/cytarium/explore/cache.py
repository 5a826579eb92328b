"""Columns and pictures that are kept until their room is needed."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import polars as pl

T = TypeVar("T")


class _Item(NamedTuple):
    value: Any
    size: int
    spare: bool


class Cache:
    """Drops what was used longest ago. Threads that ask for one key share one computation."""

    def __init__(self, budget: int) -> None:
        self.budget, self.used = budget, 0
        self._items: OrderedDict[Hashable, _Item] = OrderedDict()
        self._making: dict[Hashable, threading.Lock] = {}
        self._lock = threading.Lock()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._items

    def get(self, key: Hashable, make: Callable[[], T], *, spare: bool = False) -> T:
        """Return the value under `key`, which `make` gives if it is not held.

        `spare` values are dropped first, while they take over half of the room.
        """
        with self._lock:
            turn = self._making.setdefault(key, threading.Lock())
        with turn:
            try:
                with self._lock:
                    if key in self._items:
                        self._items.move_to_end(key)
                        return cast(T, self._items[key].value)
                value = make()
                self._put(key, _Item(value, _size(value), spare))
                return value
            finally:
                self._making.pop(key, None)

    def _put(self, key: Hashable, item: _Item) -> None:
        with self._lock:
            if key in self._items:
                return
            while self._items and self.used + item.size > self.budget:
                spares = {own: old.size for own, old in self._items.items() if old.spare}
                oldest = next(
                    iter(spares if 2 * sum(spares.values()) > self.budget else self._items)
                )
                self.used -= self._items.pop(oldest).size
            self._items[key] = item
            self.used += item.size


def _size(value: object) -> int:
    if isinstance(value, np.ndarray):
        return value.nbytes
    if isinstance(value, pl.Series | pl.DataFrame):
        return int(value.estimated_size())
    return sum(map(_size, value)) if isinstance(value, tuple) else 1024
