"""What counts as a fault in a part of the graph, and how to say it."""

from collections.abc import Iterable

from ...topology.graph import NODE, Part, State

Flaw = tuple[Part, ...]  # the parts at fault, unknown ones last; one cause often shows on several


def faulty(parts: Iterable[Part]) -> Flaw:
    """A finding counts through the state that it marks, so one that only informs lowers nothing."""
    found = [part for part in parts if part.state not in (State.UP, State.UNUSED)]
    return tuple(sorted(found, key=lambda part: part.state is State.UNKNOWN))


def is_doubt(flaw: Flaw) -> bool:
    """Nothing is known to be wrong: its parts cannot be read."""
    return flaw[0].state is State.UNKNOWN


def describe(part: Part) -> str:
    notes = "; ".join(filter(None, [part.detail, ", ".join(part.findings)]))
    name = "the node" if part.id == NODE else part.id
    state = {State.FAILED: "has failed", State.UNKNOWN: "is in an unknown state"}.get(part.state)
    return f"{name} {state or f'is {part.state}'}" + (f" ({notes})" if notes else "")
