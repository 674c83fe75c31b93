"""The body of /metrics, made ready before the scraper asks for it."""

import zlib
from collections import deque
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from prometheus_client.exposition import choose_encoder, gzip_accepted

from ...collectors.common.clock import Clock
from .model import Collection, Metric
from .text import Renderer

_GZIP_LEVEL = 1  # level 6 takes three times the CPU to save a fifth of the bytes
_GZIP_CONTAINER = 31
_REMEMBERED_SCRAPES = 5
_SCRAPE_JITTER = 0.1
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


class _Compressor:
    """Keeps the stream as it was after the still part of a body, and goes on from a copy of it."""

    def __init__(self, still: list[bytes]) -> None:
        self.still = still
        self._stream = zlib.compressobj(_GZIP_LEVEL, wbits=_GZIP_CONTAINER)
        self._start = self._stream.compress(b"".join(still)) + self._stream.flush(zlib.Z_SYNC_FLUSH)

    def with_rest(self, rest: list[bytes]) -> bytes:
        stream = self._stream.copy()
        return self._start + stream.compress(b"".join(rest)) + stream.flush()


class Exposition:
    """Renders ahead what a scraper is due to ask for before the next sample, and the rest on demand."""

    def __init__(self, metrics: Sequence[Metric], interval: float, clock: Clock) -> None:
        self._collection = Collection(metrics)
        self._interval = interval
        self._clock = clock
        self._renderer = Renderer()
        self._snapshot: object = None
        self._bodies: dict[Variant, bytes] = {}
        self._compressors: dict[Variant, _Compressor] = {}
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
            self._bodies[variant] = self._render(snapshot, variant)
        return self._bodies[variant]

    def _render(self, snapshot: object, variant: Variant) -> bytes:
        families = self._collection.collect(snapshot)
        if not variant.gzip:
            return self._renderer.render(families, openmetrics=variant.openmetrics)
        still, changing = self._renderer.parts(families, openmetrics=variant.openmetrics)
        compressor = self._compressors.get(variant)
        if compressor is None or compressor.still != still:
            compressor = self._compressors[variant] = _Compressor(still)
        return compressor.with_rest(changing)
