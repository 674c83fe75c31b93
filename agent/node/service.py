"""The agent as a process: it starts, serves, and stops when told to."""

import asyncio
import contextlib
import gc
import logging
import socket
from collections.abc import Sequence

from ...collectors.common.malloc import use_one_arena
from ..settings.node import Settings
from ..snapshot import Origin
from ..version import VERSION
from ..web.admin import AdminTokens, admin_routes
from ..web.process import UsageMeter, stop_event
from ..web.routes import Route, application
from ..web.server import authentication_of, base_url, listen, serving
from . import state_folder
from .admin import NodeAdmin
from .api import NodeApi
from .control import control_routes
from .folder_holder import FolderHolder
from .hardware import Hardware, open_hardware
from .node import Node
from .outputs import pushing_otlp

_log = logging.getLogger(__name__)


def run(settings: Settings, extra_routes: Sequence[Route] = ()) -> None:
    use_one_arena()
    with listen(settings.listen) as listener, open_hardware(settings) as hardware:
        asyncio.run(serve(hardware, listener, extra_routes))


async def serve(hardware: Hardware, listener: socket.socket, extra_routes: Sequence[Route] = ()) -> None:
    """Returns after SIGTERM or SIGINT."""
    settings = hardware.settings
    auth = authentication_of(settings)
    stop = stop_event()

    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(state_folder.announced(settings))
        folder = state_folder.locate(settings)
        holder = stack.enter_context(FolderHolder(folder)) if folder else None
        state = holder.state if holder else None
        meter = UsageMeter()
        node = Node(hardware, state, meter.read)
        api = NodeApi(node, settings)
        admin = admin_routes(NodeAdmin(node, state).carry_out)
        if settings.admin_token_file:
            api.routes += map(AdminTokens(settings.admin_token_file).guard, admin)
        if settings.drills:
            from .drills import DrillApi

            api.routes += DrillApi(node, settings).routes
        stack.enter_context(pushing_otlp(node, settings, meter))
        await stack.enter_async_context(node)
        await stack.enter_async_context(serving(application([*api.routes, *extra_routes], auth), listener))
        _announce(hardware, base_url(settings.listen, listener, auth))
        gc.collect()
        gc.freeze()  # what is left of the imports is never garbage, and need not be walked again

        # Should sampling ever fail, so does the process: a restart is better than old values for ever.
        async with asyncio.TaskGroup() as tasks:
            running = [tasks.create_task(node.run(settings.interval))]
            if holder:
                control = [*control_routes(node), *admin]
                running.append(tasks.create_task(holder.keep(node, control, settings.interval)))
            await stop.wait()
            _log.info("stopping")
            for task in running:
                task.cancel()


def _announce(hardware: Hardware, url: str) -> None:
    what = hardware.host if hardware.origin is Origin.LIVE else f"{hardware.host} ({hardware.origin})"
    _log.info("railwatch %s on %s: listening on %s (metrics at /metrics)", VERSION, what, url)
