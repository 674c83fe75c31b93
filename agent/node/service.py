"""The agent as a process: it starts, serves, and stops when told to."""

import asyncio
import contextlib
import gc
import logging
import socket
from collections.abc import Sequence

from ..settings.node import Settings
from ..snapshot import Origin
from ..version import VERSION
from ..web.process import UsageMeter, stop_event
from ..web.routes import Route, application
from ..web.server import authentication_of, base_url, listen, serving
from . import state_folder
from .api import NodeApi
from .control import control_routes, control_socket
from .hardware import Hardware, open_hardware
from .node import Node
from .outputs import pushing_otlp
from .state_file import StateFile

_log = logging.getLogger(__name__)


def run(settings: Settings, extra_routes: Sequence[Route] = ()) -> None:
    with listen(settings.listen) as listener, open_hardware(settings) as hardware:
        asyncio.run(serve(hardware, listener, extra_routes))


async def serve(hardware: Hardware, listener: socket.socket, extra_routes: Sequence[Route] = ()) -> None:
    """Returns after SIGTERM or SIGINT."""
    settings = hardware.settings
    auth = authentication_of(settings)
    stop = stop_event()

    async with contextlib.AsyncExitStack() as stack:
        state, control = _claim_state_folder(stack, settings)
        meter = UsageMeter()
        node = Node(hardware, state, meter.read)
        api = NodeApi(node, settings)
        if settings.drills:
            from .drills import DrillApi

            api.routes += DrillApi(node, settings).routes
        stack.enter_context(pushing_otlp(node, settings, meter))
        await stack.enter_async_context(node)
        await stack.enter_async_context(serving(application([*api.routes, *extra_routes], auth), listener))
        if control:
            await stack.enter_async_context(serving(application(control_routes(node)), control))
        _announce(hardware, base_url(settings.listen, listener, auth))
        gc.freeze()  # what the imports made is never garbage, and need not be walked again

        # Should sampling ever fail, so does the process: a restart is better than old values for ever.
        async with asyncio.TaskGroup() as tasks:
            sampling = tasks.create_task(node.run(settings.interval))
            await stop.wait()
            _log.info("stopping")
            sampling.cancel()


def _claim_state_folder(
    stack: contextlib.AsyncExitStack, settings: Settings
) -> tuple[StateFile | None, socket.socket | None]:
    if not (folder := state_folder.locate(settings)):
        return None, None
    try:
        stack.enter_context(state_folder.claimed(folder))
    except OSError as error:
        reason = "another agent is using it" if isinstance(error, BlockingIOError) else error.strerror
        _log.warning("running without a control socket, and saving no state: %s: %s", folder, reason)
        return StateFile(folder, writable=False), None
    try:
        return StateFile(folder), stack.enter_context(control_socket(folder))
    except OSError as error:  # a disk that is full now may take the state later
        _log.warning("running without a control socket: %s: %s", folder, error.strerror or error)
        return StateFile(folder), None


def _announce(hardware: Hardware, url: str) -> None:
    what = hardware.host if hardware.origin is Origin.LIVE else f"{hardware.host} ({hardware.origin})"
    _log.info("railwatch %s on %s: listening on %s (metrics at /metrics)", VERSION, what, url)
