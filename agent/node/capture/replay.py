"""Collectors that give what a capture recorded, where it kept readings in place of raw answers."""

import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from ....collectors.collector import Collector
from ....collectors.common.errors import CollectorError, InputError, NotPresentError
from ....collectors.readings.dcgm import Dcgm
from ....collectors.readings.neighbours import Neighbours
from ....collectors.readings.network import Network
from ....collectors.readings.node import CollectorState
from ....collectors.readings.workloads import Workloads
from ....collectors.workloads import privacy
from .document import Capture, CollectorOutcome


class Kept(NamedTuple):
    field: str  # of Readings
    kind: type


KEPT_AS_READINGS = {
    "netlink": Kept("network", Network),
    "neighbours": Kept("neighbours", Neighbours),
    "dcgm": Kept("dcgm", Dcgm),
    "workloads": Kept("workloads", Workloads),
}
_ERRORS = {CollectorState.ABSENT: NotPresentError, CollectorState.STALE: TimeoutError}


class _Recorded:
    """A collector that comes to the recorded outcome every time."""

    def __init__(self, name: str, outcome: CollectorOutcome, hide: Collection[str]) -> None:
        self._outcome = outcome
        self._reading: object = None
        if name in KEPT_AS_READINGS and outcome.reading is not None:
            self._reading = msgspec.convert(outcome.reading, KEPT_AS_READINGS[name].kind, str_keys=True)
        if isinstance(self._reading, Workloads):
            workloads = privacy.hide(self._reading.workloads, hide, os.urandom(16))
            self._reading = msgspec.structs.replace(self._reading, workloads=workloads)

    async def start(self, changed: Callable[[], None]) -> None:
        pass

    async def read(self) -> object:
        if self._reading is None:
            raise _ERRORS.get(self._outcome.state, CollectorError)(self._outcome.detail)
        return self._reading

    async def close(self) -> None:
        pass


def recorded_collectors(capture: Capture, path: Path, hide: Collection[str]) -> dict[str, Collector[Any]]:
    # Whatever the file says, none of these may fall through to this machine's own.
    outcomes = dict.fromkeys(KEPT_AS_READINGS, CollectorOutcome(CollectorState.ABSENT, "not in the capture"))
    try:
        return {name: _Recorded(name, each, hide) for name, each in (outcomes | capture.outcomes).items()}
    except msgspec.ValidationError as error:
        raise InputError(f"{path} is damaged: {error}") from None
