"""One sample of one GPU, in base units."""

import math
import uuid
from typing import Any

import msgspec

from ..gpu.values import (
    absolute_limits,
    celsius,
    fabric_health,
    flag,
    known,
    performance_state,
    ratio,
    release_of,
    scaled,
)
from ..readings.gpu import RECOVERY_ACTIONS, BadMemory, Ecc, GpuIdentity, GpuPcie, GpuSample, NvLinkFabric
from . import memory
from .card import Card
from .gateway import Field, Gateway, NvmlCode
from .gpm import Gpm
from .identity import read_identity
from .mig import Mig
from .nvlink import NvLinks
from .processes import LISTS, Processes

PROBE_EVERY = 600.0  # seconds after which what was unsupported or static is asked again
# Error counts that seldom move are read after so many samples or seconds, and in each sample while they move.
ERRORS_EVERY_SAMPLES, ERRORS_EVERY = 6, 60.0
_PROBE_STAGGER = 30.0  # from one GPU to the next: a probe makes four times the calls of a sample
_PROBE_FACTOR = 100  # times the length of a sample, if that is longer: a slow driver is probed less often

_MEMORY_TEMPERATURE, _ENERGY, _RECOVERY_ACTION = (82, 0), (83, 0), (230, 0)
_AVERAGE_POWER, _MODULE_POWER, _INSTANT_POWER, _POWER_LIMIT = (185, 0), (185, 1), (186, 0), (190, 0)
_PCIE_REPLAYS, _PCIE_RECOVERIES = (94, 0), (169, 0)
_FIELDS = (
    *(_MEMORY_TEMPERATURE, _ENERGY, _RECOVERY_ACTION, _PCIE_REPLAYS),
    *(_MODULE_POWER, _INSTANT_POWER, _POWER_LIMIT),
    *memory.VOLATILE_FIELDS,
)
_ERROR_FIELDS = (_PCIE_RECOVERIES, *memory.OTHER_FIELDS)
_C2C_COUNT, _C2C_STATUS, _C2C_SPEED = (170, 0), 171, 172

_LIMITS = {"shutdown": 0, "slowdown": 1, "memory_max": 2, "gpu_max": 3}
_THRESHOLDS = {name: ("TemperatureThreshold", kind) for name, kind in _LIMITS.items()}
_MARGIN_LIMITS = {name: (193 + kind, 0) for name, kind in _LIMITS.items()}
_CLOCK_KINDS = {"sm": 1, "memory": 2, "video": 3}
_CLOCKS = {name: ("ClockInfo", kind) for name, kind in _CLOCK_KINDS.items()}
_MAX_CLOCKS = {name: ("MaxClockInfo", kind) for name, kind in _CLOCK_KINDS.items()}
_CODECS = {"encoder": ("EncoderUtilization",), "decoder": ("DecoderUtilization",)}
_THROTTLES = ("power_cap", "thermal", "sync_boost", "board_limit", "low_utilization", "reliability")
_FABRIC_STATES = {1: "not_started", 2: "in_progress", 3: "completed"}

# The calls of each sample, in order. An older driver's substitutes are asked where they are used.
_CALLS = (
    *(("MigMode",), ("UtilizationRates",), *_CODECS.values(), ("TemperatureV", 0), ("MarginTemperature",)),
    # The link between the two signs of load, or a GPU that goes idle just now would seem busy on a slow one.
    *(("CurrPcieLinkGeneration",), ("CurrPcieLinkWidth",), ("PerformanceState",)),
    *(("PowerUsage",), ("FanSpeed",), *_CLOCKS.values(), ("CurrentClocksEventReasons",)),
    *(("MemoryInfo_v2",), ("GpuFabricInfoV",), *LISTS),
)


def throttle_fields(driver_version: str | None) -> dict[str, Field]:
    """The fields that count throttled time.

    Three of them moved from 251 to 269 within the 580 series, swapping places with power-smoothing
    fields that would give plausible wrong numbers. Drivers that could be either go without the three.
    """
    fields = {name: (field, 0) for field, name in enumerate(_THROTTLES, 74)}
    version = release_of(driver_version or "")[:2]
    first = 269 if version >= (580, 126) else 251 if (575,) <= version <= (580, 65) else None
    if first:
        moved = ("sw_thermal", "hw_thermal", "hw_power_brake")
        fields |= {name: (field, 0) for field, name in enumerate(moved, first)}
    return fields


class _ErrorSchedule:
    """Whether a sample reads the slow error counts. Each GPU has its turn in another sample."""

    def __init__(self, index: int) -> None:
        self._samples = index
        self._read_at = -math.inf
        self._eager = ERRORS_EVERY_SAMPLES  # samples still to read them in; a command or capture takes few

    def hurry(self, samples: int = 1) -> None:
        self._eager = max(self._eager, samples)

    def is_due(self, now: float) -> bool:
        self._samples += 1
        in_turn = self._samples % ERRORS_EVERY_SAMPLES == 0
        if not (self._eager or in_turn or now - self._read_at > ERRORS_EVERY + 1):
            return False
        self._eager, self._read_at = max(self._eager - 1, 0), now
        return True


class GpuSampler:
    """Lives for as long as one card stays present."""

    def __init__(
        self, gateway: Gateway, identity: GpuIdentity, driver_version: str | None, *, per_link: bool = False
    ) -> None:
        device = str(identity.index)
        self._identity = identity
        self._card = card = Card(gateway, device)
        self._throttles = throttle_fields(driver_version)
        self._fields = (*_FIELDS, *self._throttles.values())
        self._nvlinks = NvLinks(gateway, device, per_link=per_link)
        self._errors = _ErrorSchedule(identity.index)
        self._ecc, self._bad_memory = Ecc(), BadMemory()
        self._gpm = Gpm(card)
        self._mig = Mig(card)
        self._processes = Processes(card)
        self._mig_enabled: bool | None = None
        self._probed_at: float | None = None
        self._recovery_action: str | None = None

    @property
    def failures(self) -> list[int]:
        """The codes of the calls that failed in the last sample."""
        return self._card.failures + self._nvlinks.card.failures

    def identity(self) -> GpuIdentity:
        return self._card.cached("identity", self._read_identity)

    def expect_errors(self) -> None:
        """After an Xid. The driver may take a moment to count what it has reported."""
        self._errors.hurry(ERRORS_EVERY_SAMPLES)

    def sample(self, now: float, last_took: float) -> GpuSample:
        card = self._card
        card.failures.clear()
        self._nvlinks.card.failures.clear()
        # The calls first, so that a GPU that has hung sticks in one that holds up no other GPU.
        self._make_calls(now, max(PROBE_EVERY, _PROBE_FACTOR * last_took))
        card.load("gpu", self._fields)
        errors = self._errors.is_due(now)
        self._read_memory_errors(due=errors)
        nvlinks = self._nvlinks.read(errors=errors)
        if self._nvlinks.errors_rose:
            self.expect_errors()
        steady = card.derived("steady", self._read_steady)
        utilization = self._utilization()
        temperature = celsius(card.get("temperature", ("TemperatureV", 0), ("Temperature", 0)))
        mig_instances = self._mig.read() if self._mig_enabled else ()
        return msgspec.structs.replace(
            steady,
            utilization=utilization,
            activity=self._gpm.read(utilization.get("gpu")),
            temperature=temperature,
            memory_temperature=celsius(card.get("memory_temperature", _MEMORY_TEMPERATURE)),
            temperature_margin=self._margin(temperature, steady.temperature_limits),
            power=_thousandths(self._power()),
            instant_power=_thousandths(card.loaded.get(_INSTANT_POWER)),
            module_power=_thousandths(card.loaded.get(_MODULE_POWER)) or None,
            energy=_thousandths(card.get("energy", _ENERGY, ("TotalEnergyConsumption",))),
            clocks=card.group("clocks", _CLOCKS, 1e6),
            clock_events=card.get(
                "clock_events", ("CurrentClocksEventReasons",), ("CurrentClocksThrottleReasons",)
            ),
            throttled_seconds={
                name: nanoseconds / 1e9
                for name, nanoseconds in card.group("throttled_time", self._throttles).items()
            },
            ecc=self._ecc,
            bad_memory=self._bad_memory,
            nvlinks=nvlinks.links,
            nvlink_transmit_bytes=nvlinks.transmit_bytes,
            nvlink_receive_bytes=nvlinks.receive_bytes,
            nvlink_errors_kept=nvlinks.errors_kept,
            c2c_bandwidth=self._c2c_bandwidth(),
            mig_enabled=self._mig_enabled,
            mig_instances=mig_instances,
            processes=self._processes.read(self._mig.devices),
            recovery_action=self._recovery(),  # after the rest, whose failures it uses
            unavailable=card.unavailable | self._nvlinks.card.unavailable,
        )

    def close(self) -> None:
        self._gpm.restart()
        self._mig.close()

    def _read_identity(self) -> GpuIdentity:
        """A call that fails once does not take a label away."""
        fresh = msgspec.structs.asdict(read_identity(self._card, self._identity.uuid))
        answered = {name: value for name, value in fresh.items() if value or value == 0}
        self._identity = msgspec.structs.replace(self._identity, **answered)
        return self._identity

    def _read_steady(self) -> GpuSample:
        """The members that seldom change under a steady load."""
        card = self._card
        limits, margin_limits = card.cached("limits", self._temperature_limits)
        return GpuSample(
            memory=memory.read_memory(card),
            temperature_limits=limits,
            margin_limits=margin_limits,
            power_limit=_thousandths(card.get("power_limit", _POWER_LIMIT, ("EnforcedPowerLimit",))),
            fan_speed=scaled(card.get("fan_speed", ("FanSpeed",)), 0.01),  # may pass 100%
            performance_state=performance_state(card.get("performance_state", ("PerformanceState",))),
            max_clocks=card.cached("max clocks", lambda: card.group(None, _MAX_CLOCKS, 1e6)),
            pcie=self._pcie(),
            fabric=_fabric(card.get("fabric", ("GpuFabricInfoV",), ("GpuFabricInfo",))),
            vgpu_licensed=self._licensed(),
        )

    def _make_calls(self, now: float, probe_every: float) -> None:
        first = self._probed_at is None
        if self._probed_at is None:
            self._probed_at = now + self._identity.index * _PROBE_STAGGER
        elif now - self._probed_at >= probe_every:
            self._reset(now)
        self._card.load("calls", _CALLS)
        mode = self._card.loaded.get(("MigMode",))
        if mode and bool(mode[0]) != self._mig_enabled:
            self._mig_enabled = bool(mode[0])
            if not first:
                self.close()
                self._reset(now)
                self._card.load("calls", _CALLS)

    def _reset(self, now: float) -> None:
        self._probed_at = now
        self._errors.hurry()
        self._card.reset()
        self._nvlinks.card.reset()
        self._processes.reset()

    def _read_memory_errors(self, *, due: bool) -> None:
        """Any new memory error shows in the volatile counts first."""
        card, failures = self._card, len(self._card.failures)
        volatile = card.derived("volatile", lambda: memory.read_volatile(card))
        if self._ecc.volatile not in (volatile, {}):
            self.expect_errors()
        if due or card.fields_busy or volatile != self._ecc.volatile:
            card.load("errors", _ERROR_FIELDS)
            self._ecc, self._bad_memory = memory.read_ecc(card, volatile), memory.read_bad_memory(card)
            if len(card.failures) > failures:
                self._errors.hurry()

    def _power(self) -> Any:
        card = self._card
        if (milliwatts := card.get("power", ("PowerUsage",))) is None and card.lacks(("PowerUsage",)):
            card.load("power", (_AVERAGE_POWER,))
            milliwatts = card.get("power", ("PowerUsage",), _AVERAGE_POWER)
        return milliwatts

    def _utilization(self) -> dict[str, float]:
        percents = dict(self._card.get("utilization", ("UtilizationRates",)) or {})
        for name, source in _CODECS.items():
            if answer := self._card.get(None, source):
                percents[name] = answer[0]
        return known({name: ratio(percent) for name, percent in percents.items()})

    def _temperature_limits(self) -> tuple[dict[str, float], dict[str, float]]:
        card = self._card
        card.load("limits", tuple(_MARGIN_LIMITS.values()))
        margins = {name: _signed(value) for name, value in card.group(None, _MARGIN_LIMITS).items()}
        return absolute_limits(card.group(None, _THRESHOLDS)), margins

    def _margin(self, temperature: float | None, limits: dict[str, float]) -> float | None:
        margin = self._card.get("temperature_margin", ("MarginTemperature",))
        if margin is not None:
            return float(margin)
        if temperature is None or "gpu_max" not in limits:
            return None
        self._card.note("temperature_margin", None)
        return limits["gpu_max"] - temperature

    def _pcie(self) -> GpuPcie:
        card = self._card
        max_generation, max_width = card.cached(
            "pcie",
            lambda: (card.get(None, ("MaxPcieLinkGeneration",)), card.get(None, ("MaxPcieLinkWidth",))),
        )
        return GpuPcie(
            generation=card.get(None, ("CurrPcieLinkGeneration",)) or None,
            max_generation=max_generation or None,
            width=card.get("pcie_link", ("CurrPcieLinkWidth",)) or None,
            max_width=max_width or None,
            replays=card.get("pcie_replays", _PCIE_REPLAYS, ("PcieReplayCounter",)),
            recoveries=card.get(None, _PCIE_RECOVERIES),
        )

    def _c2c_bandwidth(self) -> float | None:
        card = self._card
        if not (links := card.cached("c2c", self._read_c2c_links)):
            return None
        card.load("c2c links", tuple([(f, link) for link in links for f in (_C2C_STATUS, _C2C_SPEED)]))
        value = card.loaded.get
        speeds = [0 if value((_C2C_STATUS, link)) == 0 else value((_C2C_SPEED, link)) for link in links]
        return None if None in speeds else sum(filter(None, speeds)) * 1e6

    def _read_c2c_links(self) -> range:
        self._card.load("c2c", (_C2C_COUNT,))
        return range(min(self._card.loaded.get(_C2C_COUNT, 0), 64))

    def _licensed(self) -> bool | None:
        def read() -> bool | None:
            answer = self._card.get(None, ("GridLicensableFeatures",))
            return flag(any(answer["featureStates"]) if answer and answer["isGridLicenseSupported"] else None)

        return None if self._card.cached("licensing", read) is None else read()

    def _recovery(self) -> str | None:
        code = self._card.get("recovery_action", _RECOVERY_ACTION)
        action = RECOVERY_ACTIONS[code] if code in range(len(RECOVERY_ACTIONS)) else None
        if action is None and NvmlCode.RESET_REQUIRED in self._card.failures:
            self._card.note("recovery_action", None)
            action = "reset_gpu"
        if action != self._recovery_action and self._recovery_action is not None:
            self._errors.hurry()
        if self._recovery_action not in (None, "none") and action in (None, "none"):
            self._probed_at = -float("inf")  # it has recovered, and may answer what it would not
        self._recovery_action = action
        return action


def _thousandths(value: int | None) -> float | None:
    return None if value is None else value / 1000


def _signed(value: int) -> float:
    return float(value - 2**32 if value >= 2**31 else value)


def _fabric(answer: dict[str, Any] | None) -> NvLinkFabric | None:
    if not answer or not (state := _FABRIC_STATES.get(answer["state"])):
        return None
    if state != "completed":
        return NvLinkFabric(state)
    # A lone HGX board reports clique 0 of the all-zero cluster, which would join every node in one domain.
    clustered = answer["status"] == 0 and int(answer["clusterUuid"], 16)
    return NvLinkFabric(
        state,
        status=answer["status"],
        cluster_uuid=str(uuid.UUID(answer["clusterUuid"])) if clustered else None,
        clique=answer["cliqueId"] if clustered else None,
        **fabric_health(answer.get("healthMask", 0)),
    )
