"""When values that seldom change are read."""

import zlib

PERIOD = 60.0
_MOST_SAMPLES = 6


class SlowPace:
    """Due once a minute, at a second that `name` picks, and each time for a minute after it is hurried.

    With a short interval it is also due every sixth time. It begins hurried, since a command or a capture
    takes only a few samples.
    """

    __slots__ = ("_hurried_until", "_offset", "_samples", "_turn")

    def __init__(self, name: str, now: float) -> None:
        self._offset = zlib.crc32(name.encode(errors="replace")) % PERIOD
        self._turn = 0.0
        self._samples = 0  # since it was last due
        self.hurry(now)

    def hurry(self, now: float) -> None:
        self._hurried_until = now + PERIOD

    def is_hurried(self, now: float) -> bool:
        return now < self._hurried_until

    def is_due(self, now: float) -> bool:
        last, self._turn = self._turn, (now + self._offset) // PERIOD
        self._samples += 1
        if due := self.is_hurried(now) or self._turn != last or self._samples >= _MOST_SAMPLES:
            self._samples = 0
        return due
