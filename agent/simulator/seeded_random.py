"""Random values without state: the same key always gives the same answer, in every process."""

import random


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
        digits = f"{self.bits(128, *key):032x}"
        return "-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]))
