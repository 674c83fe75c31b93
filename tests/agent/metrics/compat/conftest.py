import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families as parse_openmetrics

from railwatch.agent.health.finding import Report
from railwatch.agent.metrics.model import collect
from railwatch.agent.metrics.text import Renderer
from railwatch.agent.node.outputs import compat_metrics
from railwatch.agent.settings.compat import Compat
from railwatch.agent.settings.loading import load
from railwatch.agent.snapshot import Origin, Snapshot
from railwatch.agent.topology.graph import Graph
from railwatch.collectors.readings.node import Readings


class Exporter:
    """Other exporters' series under one set of settings, scraped as often as a test likes."""

    def __init__(self, settings):
        self.settings = settings
        self._metrics = compat_metrics(settings)
        self.text = ""

    def scrape(self, snapshot=None, *, time=1000.0, usage=None, **readings):
        """Series by name, as (labels, value). A strict parser checks the OpenMetrics form each time."""
        snapshot = snapshot or Snapshot(
            time=time,
            host="gpu-node-1",
            origin=Origin.LIVE,
            version="0",
            readings=Readings(**readings),
            graph=Graph(),
            report=Report(),
            usage=usage,
        )
        families = collect(self._metrics, snapshot)
        self.text = Renderer().render(families).decode()
        found = {}
        for family in parse_openmetrics(Renderer().render(families, openmetrics=True).decode()):
            for sample in family.samples:
                found.setdefault(sample.name, []).append((sample.labels, sample.value))
        return found


@pytest.fixture
def exporter(tmp_path):
    def make(*compat, rows=None, **flags):
        if rows is not None:
            flags["counters"] = path = tmp_path / "counters.csv"
            path.write_text("\n".join(row if "," in row else f"{row}, gauge, Help." for row in rows))
        return Exporter(load(Compat, {"compat": compat, **flags}, {}))

    return make
