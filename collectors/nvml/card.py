"""Asks one device, and learns what it does not answer so as to stop asking."""

import operator
from collections.abc import Callable, Mapping
from itertools import compress
from typing import Any, TypeVar

from ..readings.gpu import FAILED, NO_PERMISSION, UNSUPPORTED
from .gateway import BUSY, Gateway, NvmlCode, NvmlFailure, Query

Value = TypeVar("Value")

# Any other code is a failure, and the query is asked again.
_PERMANENT: dict[int, str] = {
    NvmlCode.NOT_SUPPORTED: UNSUPPORTED,
    NvmlCode.INVALID_ARGUMENT: UNSUPPORTED,  # a link, scope or field that this card or driver lacks
    NvmlCode.FUNCTION_NOT_FOUND: UNSUPPORTED,
    NvmlCode.ARGUMENT_VERSION_MISMATCH: UNSUPPORTED,
    NvmlCode.DEPRECATED: UNSUPPORTED,
    NvmlCode.VGPU_ECC_NOT_SUPPORTED: UNSUPPORTED,
    NvmlCode.NO_PERMISSION: NO_PERMISSION,
}
# "No value" is all ones to NVML, and just under the signed maximum to DCGM.
_BLANK_64 = 0x7FFF_FFFF_FFFF_FFF0
_BLANK_32 = frozenset([0xFFFF_FFFF, *range(0x7FFF_FFF0, 0x7FFF_FFF4)])
_FRACTIONAL_FIELDS = (220, 222)  # bit error ratios
_BLANK = NvmlFailure(NvmlCode.NOT_SUPPORTED)


def number(value: Any) -> Any:
    """The value, or None if it is a sentinel or not a number."""
    usable = type(value) in (int, float) and -_BLANK_64 < value < _BLANK_64 and value not in _BLANK_32
    return value if usable else None


class Card:
    """`what`, in each method, is the name under which a missing answer goes into `unavailable`."""

    def __init__(self, gateway: Gateway, device: str) -> None:
        self.gateway = gateway
        self.device = device
        self.unavailable: dict[str, str] = {}
        self.failures: list[int] = []  # the codes of failures, until the caller clears them
        self.loaded: dict[Query, Any] = {}  # the last answers to `load`
        self._missing: dict[Query, str] = {}  # why `load` got none
        self._lacking: dict[Query, str] = {}  # each with its reason
        self._answered: set[Query] = set()
        self._batches: dict[str, tuple[Query, ...]] = {}
        self._cache: dict[str, Any] = {}
        self._inputs: dict[str, set[Query]] = {}  # of each value that was `derived`
        self._used: set[Query] = set()  # by `get`
        self._calls = 0  # made one by one
        self.fields_busy = False  # the last fields were not asked for: another GPU is stuck in that call
        self._reason = UNSUPPORTED

    def reset(self) -> None:
        """Ask everything afresh."""
        self.unavailable.clear()
        self.loaded.clear()
        self._missing.clear()
        self._lacking.clear()
        self._answered.clear()
        self._batches.clear()
        self._cache.clear()

    def load(self, batch: str, queries: tuple[Query, ...]) -> bool:
        """Ask for fields, or make calls, for `get` and `group`. Return whether any changed or failed."""
        if not (asked := self._batches.get(batch, queries)):
            return False
        if fields := type(asked[0][0]) is int:
            answers = self.gateway.fields(self.device, asked)
            self.fields_busy = answers[0] is BUSY
        else:
            answers = list(self.gateway.ask_each(self.device, asked))
        loaded = self.loaded
        changed = dict(compress(zip(asked, answers), map(operator.ne, answers, map(loaded.get, asked))))  # noqa: B905
        for query, answer in changed.items():
            if number(answer) is not None:
                # The driver picks a field's type, and may give a count as a double.
                loaded[query] = round(answer) if fields and query[0] not in _FRACTIONAL_FIELDS else answer
            elif not fields and type(answer) not in (int, float, NvmlFailure):
                loaded[query] = answer
            else:
                if loaded.pop(query, None) is not None:
                    self._answered.add(query)
                reason = self._record_failure(query, answer if type(answer) is NvmlFailure else _BLANK)
                self._missing[query] = FAILED if fields else reason
                if query in self._lacking:
                    self._batches[batch] = asked = tuple([each for each in asked if each != query])
        for name, inputs in self._inputs.items():
            if not inputs.isdisjoint(changed):
                self.forget(name)
        return bool(changed)

    def get(self, what: str | None, *sources: Query) -> Any:
        """The answer of the first source that the card supports, or None."""
        reason = UNSUPPORTED
        for source in sources:
            self._used.add(source)
            if (answer := self.loaded.get(source)) is not None or (answer := self._ask(source)) is not None:
                if what in self.unavailable:
                    del self.unavailable[what]
                return answer
            if self._reason != UNSUPPORTED:
                reason = self._reason
            # A passing failure must not switch a counter to another source. A stuck call may never pass.
            if self._reason == FAILED and not (self.fields_busy and type(source[0]) is int):
                break
        if what:
            self.unavailable[what] = reason
        return None

    def group(self, what: str | None, sources: Mapping[str, Query], factor: float = 1) -> dict[str, Any]:
        """The numbers of those sources that answer. The group is unavailable if none does."""
        values = {}
        reason = UNSUPPORTED
        for key, source in sources.items():
            if (answer := self.loaded.get(source)) is not None or (answer := self._ask(source)) is not None:
                values[key] = answer * factor
            elif self._reason != UNSUPPORTED:
                reason = self._reason
        if what:
            self.note(what, None if values else reason)
        return values

    def cached(self, name: str, read: Callable[[], Value]) -> Value:
        """Read something that does not change: once, unless a part of it failed."""
        if name not in self._cache:
            before = len(self.failures)
            value = read()
            if len(self.failures) > before:
                return value
            self._cache[name] = value
        kept: Value = self._cache[name]
        return kept

    def derived(self, name: str, read: Callable[[], Value]) -> Value:
        """Keep what `read` makes of loaded answers, until one that it took with `get` changes."""
        if name not in self._cache:
            self._used, before = set(), (self._calls, len(self.failures))
            value = read()
            if (self._calls, len(self.failures)) != before:  # they were not enough
                return value
            self._cache[name], self._inputs[name], self._used = value, self._used, set()
        kept: Value = self._cache[name]
        return kept

    def forget(self, name: str) -> None:
        """Something that was `cached` may have changed."""
        self._cache.pop(name, None)

    def lacks(self, query: Query) -> bool:
        return query in self._lacking

    def note(self, what: str, reason: str | None) -> None:
        if reason:
            self.unavailable[what] = reason
        else:
            self.unavailable.pop(what, None)

    def _ask(self, query: Query) -> Any:
        """For an answer that is not loaded."""
        reason = self._lacking.get(query) or self._missing.get(query)
        if reason or type(query[0]) is int:
            self._reason = reason or FAILED
            return None
        self._calls += 1
        answer = self.gateway.ask(query[0], self.device, *query[1:])
        if type(answer) in (int, float) and number(answer) is None:
            answer = _BLANK
        if type(answer) is NvmlFailure:
            self._reason = self._record_failure(query, answer)
            return None
        self._answered.add(query)
        return True if answer is None else answer

    def _record_failure(self, query: Query, failure: NvmlFailure) -> str:
        reason = reason_for(failure)
        if reason == FAILED:
            self.failures.append(failure.error)
        elif query not in self._answered:  # what has worked before may work again
            self._lacking[query] = reason
        return reason


def reason_for(failure: NvmlFailure) -> str:
    return _PERMANENT.get(failure.error, FAILED)
