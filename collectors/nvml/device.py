"""One of the driver's indexes: whether a GPU is there, which one, and its sample."""

import threading

from ..gpu.report import GpuReport
from ..readings.gpu import FAILED, GpuIdentity, GpuState
from .card import Card, reason_for
from .gateway import Gateway, NvmlCode, NvmlFailure
from .identity import read_address
from .sampler import GpuSampler

XID_EVENTS = 0x8
_GONE = (NvmlCode.GPU_IS_LOST, NvmlCode.GPU_NOT_FOUND)
# From one GPU these mean that it is gone. From all, that this process has lost the driver.
CUT_OFF = (
    NvmlCode.UNKNOWN,
    NvmlCode.UNINITIALIZED,
    NvmlCode.DRIVER_NOT_LOADED,
    NvmlCode.LIB_RM_VERSION_MISMATCH,
    NvmlCode.OPERATING_SYSTEM,
)


class NvmlDevice:
    """A thread holds `lock` while it calls the driver, so at most one is ever stuck on a GPU."""

    def __init__(
        self, gateway: Gateway, index: int, driver_version: str | None, *, per_link: bool = False
    ) -> None:
        self.index = index
        self.lock = threading.Lock()
        self.identity: GpuIdentity | None = None
        self.absence: NvmlFailure | None = None
        self._gateway = gateway
        self.device = str(index)
        self._driver_version = driver_version
        self._per_link = per_link
        self._sampler: GpuSampler | None = None
        self._registered = False
        self._seems_present = False  # lost to a sample, though not to the check

    def report(self, state: GpuState, detail: str) -> GpuReport:
        return GpuReport(self.index, self.identity, state, detail)

    def sample(self, now: float, *, register: bool, last_took: float = 0) -> GpuReport:
        with self.lock:
            self._seems_present = False
            self.absence = self._identify()
            if self.absence is None:
                assert self._sampler is not None
                if register:
                    self._register()
                sample = self._sampler.sample(now, last_took)
                self.absence = self._check_if_gone(self._sampler.failures)
                if self.absence is None:
                    return GpuReport(self.index, self.identity, sample=sample)
            self.close()
            return self.report(GpuState.LOST, str(self.absence))

    def expect_errors(self) -> None:
        if sampler := self._sampler:
            sampler.expect_errors()

    def poll(self) -> bool:
        """Return whether the GPU has gone or come back. The caller holds the lock."""
        if self._seems_present:
            return False
        was_present = self.absence is None
        self.absence = self._check() if was_present and self._sampler else self._identify()
        if self.absence is None:
            self._register()
        else:
            self.close()
        return was_present != (self.absence is None)

    def close(self) -> None:
        """Whatever comes back here is probed and registered anew."""
        sampler, self._sampler = self._sampler, None
        self._registered = False
        if sampler is not None:
            sampler.close()

    def _identify(self) -> NvmlFailure | None:
        uuid = self._gateway.ask("Handle", self.device) or self._gateway.ask("UUID", self.device)
        if isinstance(uuid, NvmlFailure):
            return uuid
        if self.identity is None or self.identity.uuid != uuid:
            self.close()
            # Enough to name it by, should it hang in what follows.
            self.identity = GpuIdentity(uuid, self.index, read_address(Card(self._gateway, self.device)))
        if self._sampler is None:
            if failure := self._check():
                return failure
            self._sampler = GpuSampler(
                self._gateway, self.identity, self._driver_version, per_link=self._per_link
            )
        self.identity = self._sampler.identity()
        return None

    def _check(self) -> NvmlFailure | None:
        """One cheap call, and a second if its error is vague."""
        first = self._gateway.ask("MemoryInfo", self.device)
        if not isinstance(first, NvmlFailure):
            return None
        if first.error in _GONE:
            return first
        second = self._gateway.ask("PerformanceState", self.device)
        return second if isinstance(second, NvmlFailure) and second.error in (*_GONE, *CUT_OFF) else None

    def _check_if_gone(self, failures: list[int]) -> NvmlFailure | None:
        """Whether the calls that failed in a sample did so because the GPU is gone."""
        if not failures:
            return None
        absence = self._check()
        if absence is None and NvmlCode.GPU_IS_LOST in failures:
            self._seems_present = True
            return NvmlFailure(NvmlCode.GPU_IS_LOST)
        return absence

    def _register(self) -> None:
        if self._registered:
            return
        answer = self._gateway.ask("SupportedEventTypes", self.device)
        if not isinstance(answer, NvmlFailure) and answer & XID_EVENTS:
            answer = self._gateway.ask("RegisterEvents", self.device, XID_EVENTS)
        self._registered = not isinstance(answer, NvmlFailure) or reason_for(answer) != FAILED
