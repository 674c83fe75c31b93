"""The demo: a simulated fleet whose cluster service also has routes to break and mend it."""

import asyncio
import contextlib
from collections.abc import Callable

from ...collectors.common.errors import InputError
from ..cluster.process import tune_interpreter
from ..cluster.view import Plugin
from ..settings.values import Address
from ..web.server import listen
from .child_process import scratch_folder
from .demo_controls import Controls, is_loopback
from .fleet.fleet import simulated_fleet
from .fleet.plan import DEMO
from .monitoring import Monitoring, Setup, monitoring, programs
from .ports import reserved_port


async def run(address: Address, monitored: bool, announce: Callable[[str, Monitoring | None], None]) -> None:
    """Until it is cancelled."""
    if not is_loopback(address.host):
        raise InputError(f"--listen: {address} is not on loopback, and anyone who reaches the demo steers it")
    if monitored:
        programs()
    tune_interpreter()
    async with contextlib.AsyncExitStack() as stack:
        listen(address).close()  # a port that is taken shows now, and not after the agents have started
        address = address if address.port else stack.enter_context(reserved_port())
        folder = await stack.enter_async_context(scratch_folder())
        fleet = await stack.enter_async_context(simulated_fleet(DEMO, folder, address))
        fleet.plugins.append(Plugin(routes=Controls(fleet).routes))
        urls = (
            await stack.enter_async_context(monitoring(folder, fleet.addresses, Setup()))
            if monitored
            else None
        )
        await stack.enter_async_context(fleet.running())
        announce(f"http://{address}/", urls)
        await asyncio.Event().wait()
