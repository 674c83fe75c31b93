"""The one sample of a command that then exits, and so cannot count on a next."""

import asyncio
import logging
import time

from ...collectors.readings.gpu import DriverState
from ..health.finding import Status
from ..snapshot import Snapshot
from .node import Node

_PAUSE = 0.5

_log = logging.getLogger(__name__)


async def sample_when_open(node: Node) -> Snapshot:
    """A driver that is late is waited for until it answers or has hung. One that stays slow is unknown."""
    settings = node.hardware.settings
    until = time.monotonic() + 2 * (settings.hang_timeout + settings.collector_timeout)
    snapshot = await node.sample_once()
    if _is_overdue(snapshot) and not node.hardware.recorded:  # a capture has no more to say
        _log.warning("waiting for the driver, which is slow to answer")
        while _is_overdue(snapshot) and time.monotonic() < until:
            await asyncio.sleep(_PAUSE)
            # An answer or a hang brings about a read of its own. Ours would only add to the driver's load.
            if not _is_overdue(await node.latest()):
                snapshot = await node.sample_once()
    return snapshot


def _is_overdue(snapshot: Snapshot) -> bool:
    """Once the driver answers and the node is known to be broken, one silent GPU is not worth the wait."""
    gpus = snapshot.readings.gpus
    if gpus is None or not gpus.overdue:
        return False
    return gpus.driver is not DriverState.OK or snapshot.report.status is not Status.CRITICAL
