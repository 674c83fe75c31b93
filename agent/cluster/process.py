"""The cluster service as a process: it starts, serves, and stops when told to."""

import asyncio
import contextlib
import dataclasses
import gc
import logging
import os
import resource
import socket
import sys
from collections.abc import AsyncIterator
from pathlib import Path

from ...collectors.common.errors import InputError
from ..common.saved_state import default_folder
from ..settings.cluster import ClusterSettings
from ..version import VERSION
from ..web.limits import CLUSTER_LIMITS
from ..web.process import stop_event
from ..web.routes import application
from ..web.server import authentication_of, base_url, listen, serving
from .api import ClusterApi
from .cluster import Cluster

_MOST_DESCRIPTORS = 65_536
# A request takes the interpreter back from a working thread several times, and waits this long each time.
_SWITCH_INTERVAL = 0.0005

_log = logging.getLogger(__name__)


def run(settings: ClusterSettings) -> None:
    has_agents = settings.agents or settings.agents_file or settings.kubernetes_agents
    if not (has_agents or settings.fabric_file or settings.scan):
        raise InputError("nothing to watch; give --agents, --agents-file or --kubernetes-agents")
    tune_interpreter()
    from_systemd = os.environ.get("STATE_DIRECTORY", "").partition(":")[0]  # it lists all of the unit's
    folder = settings.state_dir or from_systemd or default_folder("railwatch-cluster")
    cluster = Cluster(dataclasses.replace(settings, state_dir=Path(folder)))
    with listen(settings.listen) as listener:
        asyncio.run(_serve_until_stopped(cluster, listener))


@contextlib.asynccontextmanager
async def served(cluster: Cluster, listener: socket.socket) -> AsyncIterator[str]:
    """Runs a cluster and its API in the caller's event loop, and gives its URL."""
    api, auth = ClusterApi(cluster), authentication_of(cluster.settings)
    app = application(api.routes, auth)
    async with cluster.running(api.run, api.page.run), serving(app, listener, CLUSTER_LIMITS):
        yield base_url(cluster.settings.listen, listener, auth)


def tune_interpreter() -> None:
    # Each agent takes a connection, and the usual soft limit is 1,024.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _MOST_DESCRIPTORS)), hard))
    sys.setswitchinterval(_SWITCH_INTERVAL)


async def freeze_when_ready(cluster: Cluster) -> None:
    """Most of the first view stays for good, and walking it would hold up a request at each collection."""
    await cluster.fleet.changed(-1)
    gc.collect()
    gc.freeze()


async def _serve_until_stopped(cluster: Cluster, listener: socket.socket) -> None:
    stop = stop_event()
    async with served(cluster, listener) as url:
        _log.info("railwatch %s cluster: listening on %s", VERSION, url)
        freezing = asyncio.create_task(freeze_when_ready(cluster))
        await stop.wait()
        freezing.cancel()
        _log.info("stopping")
