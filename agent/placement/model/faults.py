"""What counts as a fault in a part of the graph, and how to say it."""

from collections.abc import Iterable

from ...topology.graph import NODE, Part, State

FaultyParts = tuple[Part, ...]  # one fault, which often shows on several parts; unknown ones last


def is_sound(part: Part) -> bool:
    """Accepting a fault silences it, and mends nothing."""
    return part.state is State.UNUSED or (part.state is State.UP and not part.accepted)


def faulty(parts: Iterable[Part]) -> FaultyParts:
    """A finding counts through the state that it marks, so one that only informs lowers nothing."""
    found = [part for part in parts if not is_sound(part)]
    return tuple(sorted(found, key=lambda part: part.state is State.UNKNOWN))


def is_unknown(fault: FaultyParts) -> bool:
    """Nothing is known to be wrong: its parts cannot be read."""
    return fault[0].state is State.UNKNOWN


def describe(part: Part) -> str:
    checks = ", ".join([*part.findings, *(f"{check}, accepted" for check in part.accepted)])
    notes = "; ".join(filter(None, [part.detail, checks]))
    name = "the node" if part.id == NODE else part.id
    state = {State.FAILED: "has failed", State.UNKNOWN: "is in an unknown state"}.get(part.state)
    if part.state is State.UP and part.accepted:
        state = "has a known fault"
    return f"{name} {state or f'is {part.state}'}" + (f" ({notes})" if notes else "")
