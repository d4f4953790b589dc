"""A mapping that forgets."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Recent(Generic[K, V]):
    """Keeps what was used last, up to a total weight. By default that is a number of entries."""

    def __init__(self, capacity: int) -> None:
        self._room = capacity
        self._entries: OrderedDict[K, tuple[V, int]] = OrderedDict()
        self._lock = threading.RLock()

    def get(self, key: K) -> V | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: K, value: V, weight: int = 1) -> None:
        with self._lock:
            self.pop(key)
            self._entries[key] = (value, weight)
            self._room -= weight
            while self._room < 0 and len(self._entries) > 1:
                self.pop(next(iter(self._entries)))

    def pop(self, key: K) -> V | None:
        with self._lock:
            value, weight = self._entries.pop(key, (None, 0))
            self._room += weight
            return value

    def values(self) -> list[V]:
        with self._lock:
            return [value for value, _ in self._entries.values()]

    def demote(self, key: K) -> None:
        """Make this the first entry to be forgotten."""
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key, last=False)
