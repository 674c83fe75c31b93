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

_JOBS = job_finding_metrics(attrgetter("activity.findings"), attrgetter("time"))


def sections(series: Series) -> dict[str, tuple[Metric, ...]]:
    return {
        "GPU": gpu.METRICS,
        "GPU errors and wear": gpu_health.METRICS,
        "Xids and kernel events": events.METRICS,
        "MIG": mig.METRICS,
        "NVLink": nvlink.metrics(folded=series.fold_nvlinks),
        "InfiniBand, RoCE and EFA": infiniband.METRICS,
        "PCIe and NUMA": pcie.METRICS,
        "DCGM": dcgm.METRICS,
        "Workloads": workloads.METRICS,
        "Jobs within a node": _JOBS,
        "Link graph": topology.METRICS,
        "Findings": (*findings.METRICS, *acknowledged.METRICS),
        "The agent": agent.METRICS,
    }


def catalogue(series: Series) -> list[Metric]:
    return [metric for metrics in sections(series).values() for metric in metrics]
