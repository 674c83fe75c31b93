"""The agent's settings for a dcgm-exporter command line."""

import dataclasses
import ipaddress
import os
import subprocess
import sys
from collections.abc import Callable, Mapping

from ....collectors.common.errors import InputError
from ....collectors.dcgm.abi import MAJORS
from ....collectors.dcgm.address import EMBEDDED
from .. import values
from ..compat import DCGM_EXPORTER, DCGM_EXPORTER_4_9
from ..loading import declared, load
from ..node import Settings
from .command_line import GivenFlag, is_on
from .flags import DEFAULT_COUNTERS

_ENGINE_PORT = 5555
# dcgm-exporter's packages bring these two, with the same rows. Where they are gone, the built-in list serves.
_PACKAGED_COUNTERS = (DEFAULT_COUNTERS, "/etc/dcgm-exporter/dcp-metrics-included.csv")
# Where dcgm-exporter's defaults differ from railwatch's. A RAILWATCH_* setting still overrides them.
_DEFAULTS = {"listen": ":9400", "interval": "30s", "compat_workload_labels": "none"}
_WORKLOAD_LABELS = {
    "kubernetes": "pod",
    "kubernetes-enable-pod-uid": "pod_uid",
    "kubernetes-enable-dra": "dra",
    "kubernetes-virtual-gpus": "vgpu",
}


def _milliseconds(text: str) -> str:
    return f"{values.count(text)}ms"


def _engine(text: str) -> str:
    if text.startswith("unix://"):
        return "unix:" + text.removeprefix("unix://")
    if "://" in (address := text.removeprefix("tcp://")):
        raise ValueError("only tcp:// and unix:// are supported")
    return address if ":" in address.rpartition("]")[2] else f"{address}:{_ENGINE_PORT}"


def _if_on(value: str) -> Callable[[str], str]:
    return lambda text: value if text == "true" else ""


# A flag, the setting that it becomes, and how its text is converted. Empty text sets nothing.
_SETTINGS: dict[str, tuple[str, Callable[[str], str]]] = {
    "collectors": ("counters", lambda t: "" if t in _PACKAGED_COUNTERS and not os.path.lexists(t) else t),
    "address": ("listen", str),
    "collect-interval": ("interval", _milliseconds),
    "remote-hostengine-info": ("dcgm", _engine),
    "devices": ("compat_devices", str),
    "no-hostname": ("compat_host_label", _if_on("none")),
    "use-old-namespace": ("compat_old_labels", str),
    "replace-blanks-in-model-name": ("compat_dashed_model", str),
    "xid-count-window-size": ("compat_xid_window", _milliseconds),
    "pod-resources-kubelet-socket": ("kubelet_socket", str),
    "hpc-job-mapping-dir": ("job_mapping_dir", str),
    "web-config-file": ("web_config_file", str),
    "debug": ("log_level", _if_on("debug")),
}


def settings_from(given: Mapping[str, GivenFlag], environ: Mapping[str, str]) -> Settings:
    if id_type := given.get("kubernetes-gpu-id-type"):
        _checked(id_type, str, values.one_of("uid", "device-name"))
    known = declared(Settings)
    flags = {
        name: text
        for flag, (name, convert) in _SETTINGS.items()
        if flag in given and (text := _checked(given[flag], convert, known[name].parse))
    }
    kubernetes = is_on(given, "kubernetes")
    labels = [label for flag, label in _WORKLOAD_LABELS.items() if kubernetes and is_on(given, flag)]
    if "job_mapping_dir" in flags:
        labels.append("hpc_job")
    if labels:
        flags["compat_workload_labels"] = ",".join(labels)
    if not kubernetes and (host := _remote_host(flags.get("dcgm", ""))):
        flags["node_name"] = host

    settings = load(Settings, flags, environ, defaults=_DEFAULTS)
    if not settings.counters and os.path.lexists(DEFAULT_COUNTERS):
        settings = dataclasses.replace(settings, counters=values.path(DEFAULT_COUNTERS))
    if not settings.counters and {DCGM_EXPORTER, DCGM_EXPORTER_4_9}.isdisjoint(settings.compat):
        settings = dataclasses.replace(settings, compat=(DCGM_EXPORTER, *settings.compat))
    if not settings.compat_workload_labels:
        settings = dataclasses.replace(settings, disable_collector=(*settings.disable_collector, "workloads"))
    if not (settings.dcgm or settings.simulate or settings.replay) and _has_dcgm(settings, environ):
        settings = dataclasses.replace(settings, dcgm=EMBEDDED)
    return settings


def _has_dcgm(settings: Settings, environ: Mapping[str, str]) -> bool:
    """Only the dynamic loader can tell, and the library stays out of this process."""
    probe = [sys.executable, "-I", "-S", "-c", "import ctypes, sys; ctypes.CDLL(sys.argv[1])"]
    return bool(settings.dcgm_library) or any(
        subprocess.run([*probe, f"libdcgm.so.{major}"], env=environ, capture_output=True).returncode == 0
        for major in MAJORS
    )


def _checked(given: GivenFlag, convert: Callable[[str], str], parse: Callable[[str], object]) -> str:
    """Parsed here as well as on loading, so that an error names the flag that the user typed."""
    if not (text := given.text.strip()):
        return ""
    try:
        if text := convert(text):
            parse(text)
    except ValueError as error:
        raise InputError(f"{given.where}: {given.text!r} is not valid: {error}") from None
    return text


def _remote_host(engine: str) -> str | None:
    """dcgm-exporter names its series after the host engine's machine, if that is another."""
    host = "" if engine.startswith("unix:") else engine.rpartition(":")[0].strip("[]")
    try:
        return None if ipaddress.ip_address(host).is_loopback else host
    except ValueError:
        return None if host.lower() in ("", "localhost") else host
