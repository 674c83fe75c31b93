"""The flags of `railwatch place`, as the requests that the API takes."""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import click
import msgspec

from ...collectors.common.errors import InputError
from ..common.validation import describe
from ..placement.cluster.request import FleetRequest
from ..placement.request import PlacementRequest
from ..settings import values
from ..settings.loading import flag_of

_F = TypeVar("_F", bound=Callable[..., Any])
_R = TypeVar("_R", PlacementRequest, FleetRequest)
_UNITS: dict[str, int] = {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("b", 1000), ("ib", 1024), ("i", 1024))
}


def _hosts(listed: str) -> list[str]:
    from ..topology.cluster.hostlists import expand

    return expand(listed)


def _bandwidth(rate: str) -> float:
    if not (found := re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]{1,9})?) ?G([Bb])/s", rate.strip())):
        raise ValueError(f"{rate[:60]!r} is not a rate such as 25GB/s or 200Gb/s")
    return float(found[1]) * (1e9 if found[2] == "B" else 1e9 / 8)


def _partition(key: str) -> int:
    """A bare number is refused: OpenSM would read it as decimal, and people write keys in hex."""
    if not re.fullmatch(r"0[xX][0-9a-fA-F]{1,4}", key):
        raise ValueError(f"{key[:60]!r} is not a partition key such as 0x8012")
    return int(key, 16)


# By the request's field: how its flag is read, and its help.
_FLEET_FIELDS: dict[str, tuple[Callable[[str], object], str, str]] = {
    "gpus_per_host": (int, "N", "the number of GPUs on each host."),
    "gpu_model": (str, "TEXT", "only GPUs whose model name contains this text."),
    "among": (_hosts, "LIST", "choose only from these hosts, such as gpu[000-127]."),
    "exclude": (_hosts, "LIST", "hosts to exclude."),
    "near": (_hosts, "LIST", "prefer hosts near these hosts or storage servers."),
    "fabric": (str, "NAME", "the fabric to stay within."),
    "partition": (_partition, "KEY", "the InfiniBand partition to stay within, such as 0x8012."),
    "min_score": (int, "N", "exit 1 if the best score is below N."),
    "bandwidth": (_bandwidth, "RATE", "the traffic from each host, such as 25GB/s or 200Gb/s."),
    "priority": (int, "N", "the job's priority. It avoids the uplinks of higher-priority jobs."),
    "repair": (_hosts, "LIST", "the job's current hosts, in rank order. Faulty ones are replaced."),
}


def fleet_options(command: _F) -> _F:
    words = "With --cluster: use a badly degraded or unreachable host if nothing else fits."
    command = click.option("--best-effort", is_flag=True, default=None, help=words)(command)
    for field, (read, metavar, words) in reversed(_FLEET_FIELDS.items()):
        kind = int if read is int else str
        option = click.option(flag_of(field), type=kind, metavar=metavar, help=f"With --cluster: {words}")
        command = option(command)
    return command


def fleet_fields(flags: Mapping[str, Any]) -> dict[str, object]:
    fields: dict[str, object] = {}
    for field, value in flags.items():
        try:
            if isinstance(value, bool):
                fields[field] = value or None
            elif value is not None:
                fields[field] = _FLEET_FIELDS[field][0](values.utf8(str(value)))
        except ValueError as error:
            raise InputError(f"{flag_of(field)}: {error}") from None
    # An unset shell variable must not turn a repair into a new placement.
    if fields.get("repair") == []:
        raise InputError("--repair: the list is empty")
    return fields


def node_fields(
    busy: tuple[str, ...], mig_profile: str | None, share_memory: str | None, max_sharers: int | None
) -> dict[str, object]:
    return {
        "busy": [name for listed in busy for name in _busy(listed)] or None,
        "mig_profile": mig_profile,
        "share_memory": None if share_memory is None else _bytes(share_memory),
        "max_sharers": max_sharers,
    }


def refuse(fields: Mapping[str, object], why: str) -> None:
    for field, value in fields.items():
        if value is not None:
            raise InputError(f"{flag_of(field)} {why}")


def request_of(kind: type[_R], **fields: object) -> _R:
    """The API's own checks apply, with each field called by its flag."""
    try:
        return msgspec.convert({name: value for name, value in fields.items() if value is not None}, kind)
    except (msgspec.ValidationError, InputError) as error:
        named = rf"\b({'|'.join(fields)})\b(\[\d+\])?"
        raise InputError(re.sub(named, lambda field: flag_of(field[1]), describe(error))) from None


def _busy(listed: str) -> list[int | str]:
    names: list[int | str] = []
    for word in listed.replace(",", " ").split():
        span = re.fullmatch(r"(?:gpu)?([0-9]{1,3})(?:-([0-9]{1,3}))?", word)
        if span and int(span[1]) <= int(span[2] or span[1]):
            names += range(int(span[1]), int(span[2] or span[1]) + 1)
        elif word.startswith(("GPU-", "MIG-")) and word.isascii():
            names.append(word)
        else:
            raise InputError(f"--busy: {word[:60]!r} is not an index, a range such as 0-3, or a UUID")
    return names


def _bytes(size: str) -> int:
    """A bare number is refused: nvidia-smi would mean MiB by it, and Kubernetes bytes."""
    found = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]{1,9})?) ?([a-z]+)", size.strip().lower())
    if not found or found[2] not in _UNITS:
        raise InputError(f"--share-memory: {size[:60]!r} is not a size with a unit, such as 10GiB or 500MB")
    return round(float(found[1]) * _UNITS[found[2]])
