"""An engine has 64 groups for all its clients, so watches of the same entities share one."""

from collections import Counter

from .abi import Pair
from .connection import EngineConnection
from .library import RefusedError


class Groups:
    def __init__(self, connection: EngineConnection) -> None:
        self.connection = connection
        self._shared: dict[tuple[object, tuple[Pair, ...]], int] = {}
        self._users: Counter[int] = Counter()

    def acquire(self, entities: tuple[Pair, ...], layout: object = None) -> tuple[int, bool]:
        """Return a group, and whether it took every entity. It takes no GPU that is lost."""
        group = self._shared.get((layout, entities))
        whole = True
        if group is None:
            group = self.connection.create_group()
            for entity in entities:
                try:
                    self.connection.add_to_group(group, entity)
                except RefusedError:
                    whole = False
            if whole:
                self._shared[layout, entities] = group
        self._users[group] += 1
        return group, whole

    def release(self, group: int) -> None:
        self._users[group] -= 1
        if not self._users[group]:
            del self._users[group]
            self._shared = {key: other for key, other in self._shared.items() if other != group}
            self.connection.destroy_group(group)
