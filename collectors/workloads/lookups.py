"""Look-ups that can block, such as a user's name: made in the background, and remembered."""

import math
from collections.abc import Callable, Collection, Hashable
from typing import Generic, TypeVar

from ..common.clock import Clock
from ..threads import Threads
from .poller import Answer, Poller

_T = TypeVar("_T")
_Key = TypeVar("_Key", bound=Hashable)


class Lookups(Generic[_Key, _T]):
    """A cache of answers that can block, failures included, for as long as their keys are wanted.

    An answer is renewed after each of `lifetimes` in turn, the last repeating. A look-up that never returns
    costs one thread, and the others go on without it.
    """

    def __init__(
        self,
        find: Callable[[_Key], _T | None],
        lifetimes: tuple[float, ...],
        poller: Poller[int],
        clock: Clock,
    ) -> None:
        self._poller = poller
        self._find = find
        self._lifetimes = lifetimes
        self._clock = clock
        self._threads = Threads(most=4)
        self._entries: dict[_Key, _Entry[_T]] = {}
        self._changes = 0

    def get(self, key: _Key) -> _T | None:
        return entry.value if (entry := self._entries.get(key)) else None

    def want(self, keys: Collection[_Key]) -> None:
        self._entries = {key: self._entries.get(key) or _Entry() for key in keys}
        now = self._clock.monotonic()
        if due := [(key, entry) for key, entry in self._entries.items() if entry.due <= now]:
            self._poller.ask(lambda: self._threads.run(lambda: self._renew(due, now)))

    def _renew(self, due: list[tuple[_Key, "_Entry[_T]"]], now: float) -> Answer[int]:
        for key, entry in due:
            if entry.due > now:  # another thread took it over while this one was stuck
                continue
            entry.due = math.inf
            try:
                if (value := self._find(key)) not in (None, entry.value):
                    entry.value = value
                    self._changes += 1
            finally:
                entry.due = now + self._lifetimes[min(entry.renewals, len(self._lifetimes) - 1)]
                entry.renewals += 1
        return Answer(self._changes)


class _Entry(Generic[_T]):
    value: _T | None = None
    due = -math.inf
    renewals = 0
