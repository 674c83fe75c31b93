"""The metrics that the settings ask for, and their way out through OTLP."""

import contextlib
import os
from collections.abc import Iterator

from ..metrics.model import Metric
from ..metrics.node.changes import Shown
from ..metrics.node.sections import catalogue
from ..metrics.otlp.destinations import destinations
from ..settings.compat import NODE_EXPORTER, Compat
from ..settings.node import Settings
from ..web.process import UsageMeter
from .node import Node


def served_metrics(settings: Settings, shown: Shown = Shown.RISING) -> list[Metric]:
    return catalogue(settings, shown) + (compat_metrics(settings) if settings.compat_on else [])


def compat_metrics(settings: Compat) -> list[Metric]:
    """A new list at each call. Keep it: NVLink rates come from the snapshots that one list has seen."""
    from ..metrics.compat import dcgm_exporter, node_exporter

    infiniband = node_exporter.metrics() if NODE_EXPORTER in settings.compat else []
    return dcgm_exporter.metrics(settings) + infiniband


@contextlib.contextmanager
def pushing_otlp(node: Node, settings: Settings, meter: UsageMeter) -> Iterator[None]:
    """The SDK is imported only if there is somewhere to push to. `meter` counts the pushes."""
    wanted = destinations(settings, os.environ)
    with contextlib.ExitStack() as stack:
        if wanted and wanted.metrics:
            from ..metrics.otlp.push import MetricPusher

            metrics = MetricPusher(wanted.metrics, wanted.interval, catalogue(settings), meter.otlp_exports)
            node.subscribe(stack.enter_context(contextlib.closing(metrics)).offer)
        if wanted and wanted.logs:
            from ..metrics.otlp.logs import LogPusher

            logs = stack.enter_context(contextlib.closing(LogPusher(wanted.logs)))
            meter.otlp_log_records = logs.records
            node.subscribe(logs.offer)
        yield
