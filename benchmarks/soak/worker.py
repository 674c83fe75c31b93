"""The simulator's NVML worker on the accelerated clock: `python -m benchmarks.soak.worker FOLDER`.

The stand-in library lives in this process and keeps every fault that it is given. To tell its memory from
the worker's, allocations are traced to the file that made them. Whoever connects to its socket gets the sums.
"""

import gc
import json
import runpy
import socket
import sys
import tracemalloc
from pathlib import Path

from railwatch.agent import simulator
from railwatch.collectors.child.device_thread import start_thread
from railwatch.collectors.nvml import gpm

from .clock import SharedClock
from .readings import WORKER_SOCKET


def heap() -> dict[str, int]:
    """In bytes."""
    gc.collect()  # ctypes leaves cycles behind
    sizes = {"worker": 0, "stand_in": 0}
    for file in tracemalloc.take_snapshot().statistics("filename"):
        stands_in = file.traceback[0].filename.startswith(simulator.__path__[0])
        sizes["stand_in" if stands_in else "worker"] += file.size
    return sizes | {"tracing": tracemalloc.get_tracemalloc_memory()}


def answer(listener: socket.socket) -> None:
    while True:
        with listener.accept()[0] as connection:
            connection.sendall(json.dumps(heap()).encode())


if __name__ == "__main__":
    # What the imports allocate never grows, and would make each look at the heap slow and large.
    import railwatch.agent.simulator.nvml.library
    import railwatch.collectors.nvml.live
    import railwatch.collectors.nvml.worker  # noqa: F401

    folder = Path(sys.argv[1])
    SharedClock(folder / "clock").lend_to(gpm)  # or every sample would wait out NVML's 100 ms
    (folder / WORKER_SOCKET).unlink(missing_ok=True)
    listener = socket.create_server(str(folder / WORKER_SOCKET), family=socket.AF_UNIX)
    start_thread(lambda: answer(listener))
    tracemalloc.start()
    sys.argv[1] = str(folder / "machine" / "nvml")
    runpy.run_module("railwatch.agent.simulator.nvml_worker", run_name="__main__")
