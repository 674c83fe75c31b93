"""What a capture leaves out always, and what it blanks unless told not to."""

import hashlib
import re
import secrets
from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from ....collectors.nvml import recording
from ....collectors.readings.neighbours import Neighbour, Neighbours
from ....collectors.readings.workloads import Workloads
from ....collectors.workloads import privacy
from .document import Capture, CollectorOutcome
from .trees import RecordedTree

BLANK_HOST = "blanked"
_SWITCH_MANAGEMENT_MARK = "SMDL=SW_MNG"
_GPU_UUID = re.compile(r"(?:GPU|MIG)-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")

_SECRET_KEYS = ("serial", "uuid", "cluster_uuid", "53", "172")  # the numbers are DCGM's ids of the same

Edits = Mapping[str, Callable[[str], str]]  # by the end of a file's path

# Of these files the collectors use one part. The rest holds serial numbers, or only takes room.
_TRIMS: Edits = {
    "/vpd": lambda vpd: _SWITCH_MANAGEMENT_MARK if _SWITCH_MANAGEMENT_MARK in vpd else "",
    "/stat": lambda stat: "".join(re.findall(r"^btime .*\n", stat, re.MULTILINE)),
    "/fabricmanager.cfg": lambda config: "".join(re.findall(r"^FABRIC_MODE *=.*\n?", config, re.MULTILINE)),
    "/cpuinfo": lambda cpuinfo: cpuinfo.partition("\n\n")[0],
}


def trimmed(capture: Capture) -> Capture:
    return replace(capture, sysfs=_edited(capture.sysfs, _TRIMS), procfs=_edited(capture.procfs, _TRIMS))


def blanked(capture: Capture) -> Capture:
    """Identifiers get stand-ins that keep equal things equal and zeros zero, so the capture still replays."""
    salt = secrets.token_bytes(16)  # a vendor has few enough GUIDs to try them all

    def digits(text: str) -> str:
        fresh = iter(hashlib.shake_128(salt + text.strip().encode()).hexdigest(len(text)))
        return re.sub("[0-9a-f]", lambda _: next(fresh), text) if text.strip("0:\n") else text

    def gid(text: str) -> str:
        prefix, guid = text[:20], text[20:]
        return (prefix if prefix.startswith("fe") else digits(prefix)) + digits(guid)

    edits: Edits = {
        "/node_guid": digits,
        "/sys_image_guid": digits,
        "/gids/0": gid,
        "/node_desc": lambda _: BLANK_HOST,
        "/boot_id": digits,
        "/config": _without_device_serial,
        "/driver/nvidia/version": lambda text: re.sub(r"\(\S+@\S+\)", "", text),
    }
    return replace(
        capture,
        blanked=True,
        host=BLANK_HOST,
        outcomes={name: _blanked_outcome(name, each, digits) for name, each in capture.outcomes.items()},
        nvml=recording.blank(capture.nvml),
        sysfs=_edited(capture.sysfs, edits),
        procfs=_edited(capture.procfs, edits),
        kernel_log=tuple(map(_without_uuids, capture.kernel_log)),
    )


def _blanked_outcome(name: str, outcome: CollectorOutcome, digits: Callable[[str], str]) -> CollectorOutcome:
    if name == "neighbours" and outcome.reading:
        # A chassis id may be any text, so all of it goes.
        ports = {
            port: Neighbour(
                digits(hashlib.sha256(each.switch_id.encode()).hexdigest()[:16]), None, each.switch_port
            )
            for port, each in msgspec.convert(outcome.reading, Neighbours).ports.items()
        }
        return replace(outcome, reading=msgspec.to_builtins(Neighbours(ports)))
    if name == "workloads" and outcome.reading:
        workloads = msgspec.convert(outcome.reading, Workloads, str_keys=True)
        return replace(outcome, reading=msgspec.to_builtins(privacy.blank(workloads)))
    # DCGM's address may name a host.
    return replace(
        outcome, detail="" if name == "dcgm" else outcome.detail, reading=_blanked_value(outcome.reading)
    )


def _blanked_value(value: Any, key: object = None) -> Any:
    if isinstance(value, dict):
        return {name: _blanked_value(item, name) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_blanked_value(item) for item in value]
    if not isinstance(value, str):
        return value
    if str(key) in _SECRET_KEYS and not _GPU_UUID.fullmatch(value):
        return hashlib.sha256(value.encode()).hexdigest()[: len(value)] if key == "uuid" else "0" * len(value)
    return _without_uuids(value)


def _without_uuids(text: str) -> str:
    return _GPU_UUID.sub(lambda match: recording.pseudonym(match[0]), text)


def _without_device_serial(config: str) -> str:
    """A PCIe device's serial number is the 8 bytes after the header of extended capability 3."""
    offset, seen = 0x100, set()
    while offset >= 0x100 and offset + 12 <= len(config) and offset not in seen:
        seen.add(offset)
        header = int.from_bytes(config[offset : offset + 4].encode("latin-1"), "little")
        if header & 0xFFFF == 3:
            return config[: offset + 4] + "\0" * 8 + config[offset + 12 :]
        offset = header >> 20
    return config


def _edited(tree: RecordedTree, edits: Edits) -> RecordedTree:
    files = dict(tree.files)  # a slow adapter's thread may still be adding to the original
    for path, content in list(files.items()):
        for ending, edit in edits.items():
            if isinstance(content, str) and f"/{path}".endswith(ending):
                files[path] = edit(content)
    return replace(tree, files=files)
