"""Every metric of railwatch's own, declared once. Prometheus, OTLP and the reference all read this."""

from operator import attrgetter

from ...settings.node import Series
from ..jobs import job_finding_metrics
from ..model import Metric
from . import (
    acknowledged,
    agent,
    dcgm,
    events,
    findings,
    gpu,
    gpu_health,
    infiniband,
    mig,
    nvlink,
    pcie,
    topology,
    workloads,
)
from .changes import Shown

_JOBS = job_finding_metrics(attrgetter("activity.findings"), attrgetter("time"))


def sections(series: Series, shown: Shown = Shown.RISING) -> dict[str, tuple[Metric, ...]]:
    """New metrics at each call. Keep them: they follow counters through the snapshots that they see."""
    each = Shown.ALL if series.all_series else shown
    return {
        "GPU": gpu.METRICS,
        "GPU errors and wear": gpu_health.METRICS,
        "Xids and kernel events": events.METRICS,
        "MIG": mig.METRICS,
        "NVLink": nvlink.metrics(shown if series.fold_nvlinks else each, folded=series.fold_nvlinks),
        "InfiniBand, RoCE and EFA": infiniband.metrics(each),
        "PCIe and NUMA": pcie.metrics(each),
        "DCGM": dcgm.METRICS,
        "Workloads": workloads.METRICS,
        "Jobs within a node": _JOBS,
        "Link graph": topology.METRICS,
        "Findings": (*findings.METRICS, *acknowledged.METRICS),
        "The agent": agent.METRICS,
    }


def catalogue(series: Series, shown: Shown = Shown.RISING) -> list[Metric]:
    return [metric for metrics in sections(series, shown).values() for metric in metrics]
