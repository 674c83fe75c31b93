"""What both services do as a process: measure their own cost, and stop when told to."""

import asyncio
import signal
import time

import psutil

from ..snapshot import AgentUsage


class UsageMeter:
    def __init__(self) -> None:
        self.otlp_exports: dict[str, int] = {}
        self.otlp_log_records: dict[str, int] = {}
        self._process = psutil.Process()
        self._start_time = time.time()

    def read(self) -> AgentUsage:
        return AgentUsage(
            start_time=self._start_time,
            cpu_seconds=round(time.process_time(), 3),
            resident_bytes=self._process.memory_info().rss,
            otlp_exports=dict(self.otlp_exports),
            otlp_log_records=dict(self.otlp_log_records),
        )


def stop_event() -> asyncio.Event:
    """SIGTERM and SIGINT set it."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop
