"""Small pieces of the sentences that placement writes."""

from collections.abc import Sequence


def listing(names: Sequence[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)


def abridged(lines: list[str], most: int) -> list[str]:
    more = len(lines) - most + 1
    return lines if more <= 1 else [*lines[:-more], f"And {more} more like that."]
