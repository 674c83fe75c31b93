"""A GPU's memory: how full it is, and how sound."""

from ..gpu.values import flag, known
from ..readings.gpu import BadMemory, Ecc, Memory
from .card import Card, number
from .gateway import Field

_ECC_ENABLED = (1, 0)
_VOLATILE = {"correctable": ((3, 0), 0, 0), "uncorrectable": ((4, 0), 1, 0)}  # field; error and counter type
_LIFETIME = {"correctable": ((5, 0), 0, 1), "uncorrectable": ((6, 0), 1, 1)}
_REMAPPED = {"correctable": (142, 0), "uncorrectable": (143, 0), "pending": (144, 0), "failed": (145, 0)}
_RETIRED = {"correctable": ((29, 0), 0), "uncorrectable": ((30, 0), 1)}  # field; cause
_RETIREMENT_PENDING = (31, 0)
_SRAM = {"correctable": "Cor", "uncorrectable_parity": "UncParity", "uncorrectable_secded": "UncSecDed"}

VOLATILE_FIELDS = tuple(source[0] for source in _VOLATILE.values())
OTHER_FIELDS = (
    _ECC_ENABLED,
    _RETIREMENT_PENDING,
    *_REMAPPED.values(),
    *(source[0] for source in _LIFETIME.values()),
    *(field for field, _ in _RETIRED.values()),
)


def read_memory(card: Card) -> Memory | None:
    # The first version counts what the driver reserves as used.
    answer = card.get("memory", ("MemoryInfo_v2",), ("MemoryInfo",))
    if not answer or not number(answer["total"]) or None in (number(answer["used"]), number(answer["free"])):
        return None
    return Memory(answer["total"], answer["used"], answer["free"], number(answer.get("reserved")))


def read_volatile(card: Card) -> dict[str, int]:
    return _error_counts(card, "ecc", _VOLATILE)


def _error_counts(card: Card, what: str | None, table: dict[str, tuple[Field, int, int]]) -> dict[str, int]:
    return known(
        {
            kind: card.get(what, field, ("TotalEccErrors", error_type, counter_type))
            for kind, (field, error_type, counter_type) in table.items()
        }
    )


def read_ecc(card: Card, volatile: dict[str, int]) -> Ecc:
    enabled = card.get(None, _ECC_ENABLED, ("EccMode",))
    sram = card.get("sram_ecc", ("SramEccErrorStatus",)) or {}
    return Ecc(
        enabled=flag(enabled[0] if isinstance(enabled, list) else enabled),
        volatile=volatile,
        lifetime=_error_counts(card, None, _LIFETIME),
        sram_volatile=known({kind: number(sram.get("volatile" + name)) for kind, name in _SRAM.items()}),
        sram_lifetime=known({kind: number(sram.get("aggregate" + name)) for kind, name in _SRAM.items()}),
        sram_threshold_exceeded=flag(sram.get("bThresholdExceeded")),
    )


def read_bad_memory(card: Card) -> BadMemory:
    rows = card.group("remapped_rows", _REMAPPED)
    if not rows and (answer := card.get("remapped_rows", ("RemappedRows",))):
        rows = known(dict(zip(_REMAPPED, map(number, answer), strict=True)))
    pending, failed = rows.pop("pending", None), rows.pop("failed", None)
    banks = card.cached(f"banks with {rows}", lambda: card.get(None, ("RowRemapperHistogram",))) or {}
    retired = {
        kind: card.get("retired_pages", field, ("RetiredPages", cause))
        for kind, (field, cause) in _RETIRED.items()
    }
    return BadMemory(
        remapped_rows=rows,
        remap_pending=flag(pending),
        remap_failed=flag(failed),
        banks_by_spare_rows=known({spare: number(count) for spare, count in banks.items()}),
        retired_pages=known(retired),
        retirement_pending=flag(card.get(None, _RETIREMENT_PENDING, ("RetiredPagesPendingStatus",))),
    )
