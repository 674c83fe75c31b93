from collections.abc import Collection

from ...topology.words import ranges

_MOST_SPANS = 8


def ranks_named(ranks: Collection[int]) -> str:
    spans = ranges(ranks).split(",")
    if len(spans) > _MOST_SPANS:
        return f"{len(ranks)} ranks ({','.join(spans[:_MOST_SPANS])},...)"
    return f"rank{'s' * (len(ranks) > 1)} {','.join(spans)}"
