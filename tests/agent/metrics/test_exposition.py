import gzip

import pytest

from railwatch.agent.metrics.exposition import Exposition, Variant, negotiate
from railwatch.agent.metrics.model import Scope
from railwatch.collectors.common.clock import ManualClock

GZIP = Variant(openmetrics=False, gzip=True)


class Rig:
    """Snapshots are lists of one number."""

    def __init__(self):
        self.rendered = []
        self.clock = ManualClock()
        metric = Scope((), lambda snapshot: [((), snapshot[0])]).gauge("n", "N.", self._note)
        self.exposition = Exposition([metric], 10, self.clock)

    def _note(self, number):
        self.rendered.append(number)
        return number

    def run(self, scrape_every, seconds=600):
        """Return the scrapes that found nothing prepared."""
        missed = []
        for now in range(seconds):
            if now % 10 == 0:
                snapshot = [now]
                self.exposition.prepare(snapshot)
            if now % scrape_every == 3:
                before = len(self.rendered)
                assert gzip.decompress(self.exposition.scrape(snapshot, GZIP)).endswith(
                    b" %d\n" % snapshot[0]
                )
                missed += [now] * (len(self.rendered) - before)
            self.clock.advance(1)
        return missed


@pytest.mark.parametrize("period", [5, 15, 30, 60])
def test_a_regular_scraper_waits_for_rendering_only_until_its_period_is_known(period):
    assert set(Rig().run(period)) <= {3, 3 + period}


@pytest.mark.parametrize("requests", [1, 20])
def test_somebody_who_looked_and_left_is_not_rendered_for(requests):
    rig = Rig()
    for _ in range(requests):
        rig.exposition.scrape([0], GZIP)
        rig.clock.advance(1)
    rig.rendered.clear()
    rig.clock.advance(10)
    rig.exposition.prepare([1])
    assert rig.rendered == []


def test_snapshots_that_nobody_will_scrape_are_not_rendered():
    rig = Rig()
    rig.run(60)
    assert [number for number in rig.rendered if number] == list(range(60, 600, 60))


@pytest.mark.parametrize(
    ("accept", "encoding", "kind", "variant"),
    [
        ("", "", "text/plain; version=0.0.4", (False, False)),
        (
            "application/openmetrics-text;version=1.0.0,text/plain;q=0.5",
            "gzip",
            "application/openm",
            (True, True),
        ),
        ("application/openmetrics-text;version=x", "br", "text/plain", (False, False)),
    ],
)
def test_negotiation(accept, encoding, kind, variant):
    content_type, chosen = negotiate(accept, encoding)
    assert content_type.startswith(kind)
    assert chosen == variant
