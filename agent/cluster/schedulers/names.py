"""A scheduler and an agent may know one machine as `gpu017` and as `GPU017.example.org`."""

from collections import Counter
from collections.abc import Collection, Iterable

_MOST_REMEMBERED = 1 << 16


def _folded(name: str) -> str:
    return name.lower().rstrip(".")


def _short(name: str) -> str:
    first, _, rest = name.partition(".")
    return name if rest and first.isdigit() else first  # 10.0.0.7 is not a host named 10


def _unique(pairs: Iterable[tuple[str, str]]) -> dict[str, str | None]:
    found: dict[str, str | None] = {}
    for key, name in pairs:
        found[key] = None if key in found else name
    return found


class HostNames:
    """Equal names pair first, then those that differ in case, then a short name with a qualified one.

    Where there is a choice there is no pair: a wrong guess would drain a healthy node.
    """

    def __init__(self, hosts: Iterable[str]) -> None:
        self.hosts = frozenset(hosts)
        self._by_folded = _unique((_folded(host), host) for host in self.hosts)
        self._by_short = _unique((_short(_folded(host)), host) for host in self.hosts)
        self._guesses: dict[str, str | None] = {}

    def pair(self, nodes: Collection[str]) -> dict[str, str]:
        """The host of each node that has one, and no host twice."""
        hosts = self.hosts
        pairs = {node: node for node in nodes if node in hosts}
        if len(pairs) == len(nodes):
            return pairs
        guesses = {
            node: host
            for node in nodes
            if node not in pairs and (host := self._guess(node)) and host not in pairs
        }
        claims = Counter(guesses.values())
        return pairs | {node: host for node, host in guesses.items() if claims[host] == 1}

    def _guess(self, node: str) -> str | None:
        if node not in self._guesses:
            if len(self._guesses) >= _MOST_REMEMBERED:
                self._guesses.clear()
            name = _folded(node)
            if name in self._by_folded:
                self._guesses[node] = self._by_folded[name]
            elif _short(name) == name:
                self._guesses[node] = self._by_short.get(name)
            else:
                self._guesses[node] = self._by_folded.get(_short(name))
        return self._guesses[node]
