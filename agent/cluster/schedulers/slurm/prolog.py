"""The prolog, on a node that is booting or broken. It makes no drain, since it cannot see the cap."""

import asyncio
import logging
import math
import re
import time
from collections.abc import Callable, Mapping

import psutil

from ....health.finding import Report, Status
from .commands import Slurm

_POLL = 2.0  # seconds
_DRAIN_WAIT = 8.0  # the cluster service drains within a second or two, if the cap has room
_COMMAND_TIMEOUT = 10.0
_NO_TIMEOUT = 65534  # Slurm's NO_VAL16

_log = logging.getLogger(__name__)


async def must_fail(node: str, job: str, report: Report, read: Callable[[], Report]) -> bool:
    """Returns when the node is up, or broken. `boot_grace` bounds the wait. Raises SlurmError."""
    slurm = Slurm(_COMMAND_TIMEOUT)
    # Slurm would drain the node for a prolog that runs into its timeout.
    spent = time.time() - psutil.Process().create_time()
    deadline = time.monotonic() - spent + _timeout(await slurm.config()) / 2
    while report.booting:
        if time.monotonic() + _POLL >= deadline:
            _log.warning("the node is still booting, so job %s is requeued, or else cancelled", job)
            await slurm.requeue_or_cancel(job)
            await asyncio.sleep(_POLL)  # for slurmd to hear of it, or it would start the job
            return False
        await asyncio.sleep(_POLL)
        report = await asyncio.to_thread(read)
    if report.status is not Status.CRITICAL:
        return False
    deadline = min(deadline, time.monotonic() + _DRAIN_WAIT)
    while not any("drain" in each.states for each in (await slurm.nodes(node)).values()):
        if time.monotonic() >= deadline:
            _log.warning("job %s starts: the cap is full, or no cluster service drains this node", job)
            return False
        await asyncio.sleep(_POLL)
    return True


def _timeout(config: Mapping[str, str]) -> float:
    """PrologTimeout is from Slurm 25.05 on."""
    found = re.match("[0-9]+", config.get("PrologTimeout") or config.get("PrologEpilogTimeout", ""))
    return int(found[0]) if found and 0 < int(found[0]) < _NO_TIMEOUT else math.inf
