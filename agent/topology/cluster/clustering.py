"""Sort items into groups by what they are attached to, so that a few wrong or missing cables change nothing.

Items are hosts and their things are leaves; or items are leaf groups, and their things are spines.
Two things belong together when most of their cables lead to the same items. Each item then joins the
set of things that holds most of its cables.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import combinations

from .names import most_common

Attachments = Mapping[str, Mapping[str, int]]  # by item, the number of its cables to each thing


def components(keys: Iterable[str], pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """For each key, the least of the keys that the pairs join it to."""
    parent = {key: key for key in keys}

    def root(key: str) -> str:
        while parent[key] != key:
            parent[key] = parent[parent[key]]
            key = parent[key]
        return key

    for a, b in pairs:
        first, second = sorted((root(a), root(b)))
        parent[second] = first
    return {key: root(key) for key in parent}


def cluster(attachments: Attachments, previous: Mapping[str, str]) -> dict[str, str]:
    """A key for each item's group. `previous` gives the groups that items are known to have been in:
    it settles ties, and places items that have no attachment. An item with neither is left out."""
    sets = _sets_of_things(attachments, previous)
    votes: dict[str, Counter[str]] = {}
    members = defaultdict(list)
    for item, things in attachments.items():
        votes[item] = Counter()
        for thing, cables in things.items():
            votes[item][sets[thing]] += cables
        for key in votes[item]:
            members[key].append(item)
    former_members = {
        key: Counter(previous[i] for i in items if i in previous) for key, items in members.items()
    }

    def best_group(item: str) -> str:
        own, was = votes[item], previous.get(item, "")
        return min(own, key=lambda key: (-own[key], -former_members[key][was], -len(members[key]), key))

    groups = {item: best_group(item) for item, own in votes.items() if own}
    return groups | follow(attachments.keys() - groups.keys(), previous, groups)


def follow(items: Iterable[str], labels: Mapping[str, str], groups: Mapping[str, str]) -> dict[str, str]:
    """Put each item that has a label where most others with that label are, or in a group of that label."""
    found = defaultdict(list)
    for item, key in groups.items():
        if item in labels:
            found[labels[item]].append(key)
    homes = {label: most_common(keys) for label, keys in found.items()}
    return {item: homes.get(labels[item]) or f"\0{labels[item]}" for item in items if item in labels}


def _sets_of_things(attachments: Attachments, previous: Mapping[str, str]) -> dict[str, str]:
    reach: dict[str, dict[str, int]] = defaultdict(dict)
    for item, things in attachments.items():
        for thing, cables in things.items():
            reach[thing][item] = cables
    # In a sound fabric most things have an exact twin, and comparing one of each keeps the work linear.
    twins: dict[frozenset[tuple[str, int]], str] = {}
    pairs = [(thing, twins.setdefault(frozenset(reach[thing].items()), thing)) for thing in sorted(reach)]
    distinct = {thing: sum(reach[thing].values()) for thing in twins.values()}
    shared: Counter[tuple[str, str]] = Counter()
    for things in attachments.values():
        for a, b in combinations(sorted(thing for thing in things if thing in distinct), 2):
            shared[a, b] += min(things[a], things[b])
    for (a, b), cables in shared.items():
        most = max(distinct[a], distinct[b])
        # In a group of three or four, one swap can undo a majority.
        if 2 * cables > most or (3 * cables >= most and _of_one_group([*reach[a], *reach[b]], previous)):
            pairs.append((a, b))
    return components(reach, pairs)


def _of_one_group(items: list[str], previous: Mapping[str, str]) -> bool:
    return items[0] in previous and len({previous.get(item) for item in items}) == 1
