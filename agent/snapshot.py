"""One moment of one node. Every output reads a snapshot, so no request touches the hardware."""

from enum import StrEnum

import msgspec

from ..collectors.readings.node import Readings
from .health.finding import Report
from .health.jobs.activity import Activity
from .topology.graph import Graph


class Origin(StrEnum):
    LIVE = "live"
    SIMULATED = "simulated"
    REPLAY = "replay"


class AgentUsage(msgspec.Struct, frozen=True):
    """The running agent's account of itself."""

    start_time: float
    cpu_seconds: float
    resident_bytes: int
    otlp_exports: dict[str, int] = {}  # success, failure
    otlp_log_records: dict[str, int] = {}  # sent, dropped


class Snapshot(msgspec.Struct, frozen=True, kw_only=True):
    time: float
    host: str
    origin: Origin
    version: str
    readings: Readings
    graph: Graph  # with the findings marked on it
    report: Report
    activity: Activity = Activity()
    usage: AgentUsage | None = None
    history_saved: bool | None = None
