"""Asks one device, and learns what it does not answer so as to stop asking."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from ..readings.gpu import FAILED, NO_PERMISSION, UNSUPPORTED
from .gateway import BUSY, Field, Gateway, NvmlCode, NvmlFailure

Value = TypeVar("Value")
Query = tuple[Any, ...]  # a `Field`, or a call's name and its arguments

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


def _all_valid(answers: list[Any]) -> bool:
    """The usual case, told without a loop in Python."""
    return set(map(type, answers)) == {int} and max(answers) < _BLANK_64 and _BLANK_32.isdisjoint(answers)


class Card:
    """`what`, in each method, is the name under which a missing answer goes into `unavailable`."""

    def __init__(self, gateway: Gateway, device: str) -> None:
        self.gateway = gateway
        self.device = device
        self.unavailable: dict[str, str] = {}
        self.failures: list[int] = []  # the codes of failures, until the caller clears them
        self._lacking: dict[Query, str] = {}  # each with its reason
        self._answered: set[Query] = set()
        self._batches: dict[str, tuple[Field, ...]] = {}
        self._complete_batches: set[str] = set()  # batches all of whose fields have answered
        self._fields: dict[Query, Any] = {}
        self._cache: dict[str, Any] = {}
        self.fields_busy = False  # the last fields were not asked for: another GPU is stuck in that call
        self._reason = UNSUPPORTED

    def reset(self) -> None:
        """Ask everything afresh."""
        self.unavailable.clear()
        self._lacking.clear()
        self._answered.clear()
        self._batches.clear()
        self._complete_batches.clear()
        self._cache.clear()

    def fetch(self, batch: str, fields: tuple[Field, ...]) -> tuple[tuple[Field, ...], list[Any]]:
        """Ask for fields in one call. Return those that have a value, and their values."""
        asked = self._batches.get(batch, fields)
        answers = self.gateway.fields(self.device, asked) if asked else []
        if answers:
            self.fields_busy = answers[0] is BUSY
        if batch in self._complete_batches and _all_valid(answers):
            return asked, answers
        values = {}
        for field, answer in zip(asked, answers, strict=True):
            if number(answer) is None:
                self._record_failure(field, answer if type(answer) is NvmlFailure else _BLANK)
            else:  # the driver picks the type, and may give a count as a double
                values[field] = answer if field[0] in _FRACTIONAL_FIELDS else round(answer)
        self._answered.update(values)
        self._batches[batch] = tuple(field for field in asked if field not in self._lacking)
        if len(values) == len(self._batches[batch]):
            self._complete_batches.add(batch)
        return tuple(values), list(values.values())

    def load(self, batch: str, fields: tuple[Field, ...]) -> dict[Field, Any]:
        """Fetch fields for `get` and `group` to find."""
        values = dict(zip(*self.fetch(batch, fields), strict=True))
        if len(values) < len(self._batches[batch]):
            for field in fields:
                self._fields.pop(field, None)
        self._fields.update(values)
        return values

    def get(self, what: str | None, *sources: Query) -> Any:
        """The answer of the first source that the card supports, or None."""
        reason = UNSUPPORTED
        for source in sources:
            answer = self._ask(source)
            if answer is not None:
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
            if (answer := self._ask(source)) is not None:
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
        if reason := self._lacking.get(query):
            self._reason = reason
            return None
        if type(query[0]) is int:
            self._reason = FAILED
            return self._fields.get(query)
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
