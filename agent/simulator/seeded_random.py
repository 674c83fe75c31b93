"""Random values without state: the same key always gives the same answer, in every process."""

import random
from uuid import UUID


class SeededRandom:
    def __init__(self, *key: object) -> None:
        self._key = key

    def generator(self, *key: object) -> random.Random:
        return random.Random(ascii((self._key, key)))

    def bits(self, count: int, *key: object) -> int:
        return self.generator(*key).getrandbits(count)

    def between(self, low: float, high: float, *key: object) -> float:
        return self.generator(*key).uniform(low, high)

    def uuid(self, *key: object) -> str:
        return str(UUID(int=self.bits(128, *key)))
