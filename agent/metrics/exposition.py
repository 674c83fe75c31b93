"""The body of /metrics, made ready before the scraper asks for it."""

import zlib
from collections import deque
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from prometheus_client.exposition import choose_encoder, gzip_accepted

from ...collectors.common.clock import Clock
from .model import Metric, collect
from .text import Renderer

_GZIP_LEVEL = 1  # level 6 takes three times the CPU to save a fifth of the bytes
_GZIP_CONTAINER = 31
_REMEMBERED_SCRAPES = 5
_SCRAPE_JITTER = 0.5
_MISSED_SCRAPES = 2  # after so many, the scraper is taken to have gone


class Variant(NamedTuple):
    openmetrics: bool
    gzip: bool


@lru_cache(maxsize=32)
def negotiate(accept: str, accept_encoding: str) -> tuple[str, Variant]:
    """The content type and the variant for a request's headers."""
    _, content_type = choose_encoder(accept)
    return content_type, Variant("openmetrics" in content_type, gzip_accepted(accept_encoding))


def response_headers(content_type: str, variant: Variant) -> dict[str, str]:
    headers = {"Content-Type": content_type, "Vary": "Accept, Accept-Encoding"}
    return headers | {"Content-Encoding": "gzip"} if variant.gzip else headers


def compressed(body: bytes) -> bytes:
    return zlib.compress(body, _GZIP_LEVEL, _GZIP_CONTAINER)


class Exposition:
    """Renders ahead what a scraper is due to ask for before the next sample, and the rest on demand."""

    def __init__(self, metrics: Sequence[Metric], interval: float, clock: Clock) -> None:
        self._metrics = metrics
        self._interval = interval
        self._clock = clock
        self._renderer = Renderer()
        self._snapshot: object = None
        self._bodies: dict[Variant, bytes] = {}
        self._scrapes: dict[Variant, deque[float]] = {}

    def prepare(self, snapshot: object) -> None:
        now = self._clock.monotonic()
        for variant, times in self._scrapes.items():
            gaps, waited = [later - earlier for earlier, later in pairwise(times)], now - times[-1]
            if gaps and min(gaps) - self._interval - _SCRAPE_JITTER <= waited <= _MISSED_SCRAPES * max(gaps):
                self._body(snapshot, variant)

    def scrape(self, snapshot: object, variant: Variant) -> bytes:
        self._scrapes.setdefault(variant, deque(maxlen=_REMEMBERED_SCRAPES)).append(self._clock.monotonic())
        return self._body(snapshot, variant)

    def _body(self, snapshot: object, variant: Variant) -> bytes:
        if snapshot is not self._snapshot:
            self._snapshot, self._bodies = snapshot, {}
        if variant not in self._bodies:
            body = self._renderer.render(collect(self._metrics, snapshot), openmetrics=variant.openmetrics)
            self._bodies[variant] = compressed(body) if variant.gzip else body
        return self._bodies[variant]
