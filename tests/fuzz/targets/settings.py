"""What users give the commands: settings, dcgm-exporter's command line, scenarios and flags. And what a
service answers a command."""

import contextlib
import dataclasses
import io
import math
import os
import re
import socket
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

import msgspec

from fuzz.target import Target, as_file
from railwatch.agent.chaos import library
from railwatch.agent.chaos.pager import Alert, Pager
from railwatch.agent.chaos.scenario_file import read_scenario
from railwatch.agent.cli.export import WriteResult, write_files
from railwatch.agent.cli.place import placement_lines
from railwatch.agent.cli.place_flags import fleet_fields, node_fields, request_of
from railwatch.agent.cli.remote import Remote, RemoteError
from railwatch.agent.cli.running_agent import ask_agent
from railwatch.agent.common.http import decode_json
from railwatch.agent.common.redaction import redacted, scrubbed, shown
from railwatch.agent.metrics.compat.counters import TYPES, parse_counters
from railwatch.agent.node.privileges import Privileges
from railwatch.agent.placement.cluster.document import FleetPlacement
from railwatch.agent.placement.cluster.request import FleetRequest
from railwatch.agent.placement.request import PlacementRequest
from railwatch.agent.settings import values
from railwatch.agent.settings.cluster import ClusterSettings
from railwatch.agent.settings.dcgm_exporter.command_line import read_flags
from railwatch.agent.settings.dcgm_exporter.translation import settings_from
from railwatch.agent.settings.drills import read_token
from railwatch.agent.settings.loading import declared, load
from railwatch.agent.settings.node import MachineSource, Settings
from railwatch.collectors.common.errors import CollectorError, InputError

SCENARIO = (Path(__file__).parents[2] / "agent/chaos/scenario-version-1.yaml").read_bytes()
AGENT_FILE = b"""\
listen: "[::1]:9450"
interval: 1m30s
expect-gpus: 8
state_dir: "/var/lib/railwatch"
fold_nvlinks: yes
infiniband_exclude: [mlx5_bond_*, 'efa?']
adapter_role: {mlx5_1: storage}
compat_devices: g:0,2-4+i
otlp_endpoint: https://collector:4318
xid:
  109: ignore
"""
CLUSTER_FILE = b"""\
agents:
  - "gpu[001-004,007]"
max_excluded: 2.5%
kubeconfig: in-cluster
kubernetes_agents: monitoring/railwatch
kubernetes_label: {leaf: example.org/leaf}
scan: mlx5_0/1
dry_run: [taint]
"""
COUNTERS = b"""\
# Clocks
DCGM_FI_DEV_SM_CLOCK, gauge, SM clock (in MHz).
DCGM_FI_DEV_XID_ERRORS; gauge; "The ""last""
Xid";;
DCGM_FI_DEV_NEW_BYTES\tcounter
"""
PLACEMENT = b"""{"score": 90, "bandwidth": 9.5e10, "bottleneck": "cable:mlx5_0/1", "bottleneck_host": "a",
 "hops": 1, "latency": 1.7e-6, "reasons": ["why"],
 "hosts": [{"host": "a", "gpus": [0, 1], "gpu_uuids": [], "nics": ["mlx5_0"], "numa_nodes": [0], "cpus": ""}],
 "repair": {"replacements": [{"old": "b", "new": "a", "reason": ""}], "score_before": 0,
            "bandwidth_before": 0, "gain": null}}"""
ALERTS = b"""[{"labels": {"alertname": "RailwatchGpuLost", "severity": "critical"}, "fingerprint": "a",
 "startsAt": "2026-01-01T00:00:00Z", "status": {"state": "active"}}]"""
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
SECRET = "s3cr3t"


def typed(data):
    """As Python decodes an argument or a variable, neither of which can hold a NUL."""
    return os.fsdecode(data.replace(b"\0", b""))


def variables(data):
    return dict(line.partition("=")[::2] for line in typed(data).split("\n"))


def texts_in(value):
    if isinstance(value, str | Path):
        yield str(value)
    elif isinstance(value, dict):
        yield from texts_in([*value, *value.values()])
    elif isinstance(value, list | tuple):
        for item in value:
            yield from texts_in(item)


def suit_the_system(value):
    """Any of them may become a path, an argument or a variable."""
    assert all(b"\0" not in os.fsencode(text) for text in texts_in(value))


def are_usable(settings):
    fields = [getattr(settings, field.name) for field in dataclasses.fields(settings)]
    suit_the_system(fields)
    assert all(0 <= value < 2**31 for value in fields if isinstance(value, float))
    assert 0 <= settings.listen.port < 65536


def every_value(data):
    """The same text for each setting."""
    for setting in [*declared(Settings).values(), *declared(ClusterSettings).values()]:
        with contextlib.suppress(ValueError):
            yield setting.parse(typed(data))


def duration(data):
    return typed(data), values.duration(typed(data))


def is_the_sum_of_its_parts(parsed):
    text, seconds = parsed
    units = {"ms": 1e-3, "s": 1, "m": 60, "h": 60 * 60, "d": 24 * 60 * 60, "w": 7 * 24 * 60 * 60}
    words = re.split("([a-z]+)", text)
    assert words.pop() == ""
    assert math.isclose(
        seconds, sum(float(n) * units[u] for n, u in zip(words[::2], words[1::2], strict=True))
    )


def reads_back(address):
    assert values.address(str(address)) == address


def dcgm_exporter(data):
    """A line of arguments, then lines of variables."""
    line, _, rest = data.partition(b"\n")
    environ = variables(rest) | {"RAILWATCH_SIMULATE": "dgx-h100", "RAILWATCH_CONFIG": ""}
    return settings_from(read_flags(typed(line).split(), environ), environ)


def can_be_run(scenario):
    suit_the_system(msgspec.to_builtins(scenario, enc_hook=float))
    assert all(0 <= fault.at < 2**31 for fault in scenario.faults)


def node_flags(data):
    busy, _, memory = typed(data).partition("|")
    return request_of(PlacementRequest, gpus=1, **node_fields((busy,), None, memory or None, None))


def fleet_flags(data):
    names = ("among", "exclude", "bandwidth", "partition", "gpu_model", "fabric")
    flags = {name: text or None for name, text in zip(names, typed(data).split("|"), strict=False)}
    return request_of(FleetRequest, gpus=16, **fleet_fields(flags))


def can_be_asked(remote):
    parts = urlsplit(remote.url)
    assert parts.hostname.encode("idna")
    assert parts.path.isascii()
    assert parts.port != 0


def answering(data):
    """In place of every socket, so nothing is connected to."""
    connection = mock.NonCallableMock(["settimeout", "connect", "setsockopt", "sendall", "makefile", "close"])
    connection.makefile = lambda _: io.BufferedReader(io.BytesIO(data))
    return mock.patch.multiple(socket, socket=lambda *_: connection, create_connection=lambda *_: connection)


def http(body, status=b"200 OK"):
    return b"HTTP/1.1 %b\r\nContent-Type: application/json\r\n\r\n%b" % (status, body)


def chunked(body):
    return CHUNKED + b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)


def cluster_answer(data):
    with answering(data):
        return placement_lines(Remote("127.0.0.1").post("/v1/placements", {}, FleetPlacement))


def agent_answer(data):
    with answering(data):
        return ask_agent(MachineSource(state_dir=as_file(b"").parent), "privileges", Privileges)


def alerts(data):
    pager, listed = Pager(), decode_json(data, list[Alert])
    pager.take(listed * 2)
    return listed, pager.pages


def page_at_most_once(parsed):
    listed, pages = parsed
    assert len(pages) <= len(listed)


def over_an_edited_file(manifest):
    folder = as_file(manifest, "export/.railwatch-export.json").parent
    edited = as_file(b"mine", "export/a.yml")
    with mock.patch("os.fsync"):
        return write_files(folder, {"a.yml": b"shipped"}, force=False)["a.yml"], edited.read_bytes()


def keeps_the_edit(parsed):
    assert parsed in ((WriteResult.EDITED, b"mine"), (WriteResult.CONFLICT, b"mine"))


def blanked_urls(data):
    """The input as a password and as a query, with a secret on both sides."""
    secret = SECRET + "".join(typed(data).split()) + SECRET
    urls = f"http://user:{secret}@host/v1", f"http://host/v1?key={secret}"
    return [blank(url) for url in urls for blank in (redacted, scrubbed, shown)]


def hold_no_secret(texts):
    assert not any(SECRET in text for text in texts)


def counters(data):
    return parse_counters(data, "input")


def have_known_types(counters):
    assert len({counter.name for counter in counters}) == len(counters) > 0
    assert all(counter.type in TYPES for counter in counters)


REFUSED = (InputError,)
TARGETS = [
    Target(
        "agent_file",
        lambda d: load(Settings, {}, {}, as_file(d)),
        [AGENT_FILE],
        REFUSED,
        are_usable,
        examples=60,
    ),
    Target(
        "cluster_file",
        lambda data: load(ClusterSettings, {}, {}, as_file(data)),
        [CLUSTER_FILE],
        REFUSED,
        are_usable,
        examples=60,
    ),
    Target(
        "variables",
        lambda data: load(Settings, {}, variables(data) | {"RAILWATCH_CONFIG": ""}),
        [b"RAILWATCH_HIDE=user, pod\nRAILWATCH_INTERVAL=5s\nRAILWATCH_PORT_1=x\nRAILWATCH_XID=[1,2]=a\nA=b"],
        REFUSED,
        are_usable,
        examples=60,
    ),
    Target(
        "values",
        lambda data: list(every_value(data)),
        [b"12.5%", b"a=example.org/leaf", b"kube-system/name", b"g:0,2-4+i", b"https://a:b@[::1]:1/c", b"8"],
        invariant=suit_the_system,
        examples=60,
    ),
    Target("duration", duration, [b"1h2m3.5s", b"500ms", b"1w2d"], (ValueError,), is_the_sum_of_its_parts),
    Target(
        "address",
        lambda data: values.address(typed(data)),
        [b":9450", b"gpu-017:0", b"[fe80::1%eth0]:80"],
        (ValueError,),
        reads_back,
        regressions=[b"[a/]:8"],
    ),
    Target(
        "dcgm_exporter",
        dcgm_exporter,
        [
            b"-k -c 1500 -a=:9400 -f a.csv -d g:0-3 -x 60000 --watch-max-keep-age=10m0s --",
            b"-r tcp://[::1] -n=T\nDCGM_EXPORTER_INTERVAL=1000\nDCGM_HPC_JOB_MAPPING_DIR=/jobs",
        ],
        REFUSED,
        are_usable,
        examples=60,
    ),
    Target("counters", counters, [COUNTERS], REFUSED, have_known_types, examples=40),
    Target(
        "drill_token",
        lambda data: read_token(as_file(data)),
        [b"0123456789abcdef\r\n"],
        REFUSED,
        suit_the_system,
        examples=40,
    ),
    Target(
        "scenario",
        lambda data: read_scenario(data, "input"),
        [SCENARIO, Path(library.__file__).with_name("scenarios").joinpath("leaf-down.yaml").read_bytes()],
        REFUSED,
        can_be_run,
        examples=60,
    ),
    Target(
        "node_flags",
        node_flags,
        [b"0,2-4 gpu7 GPU-1a", b"MIG-1a|1.5GiB"],
        REFUSED,
        msgspec.json.encode,
        examples=60,
    ),
    Target(
        "fleet_flags",
        fleet_flags,
        [b"gpu[001-004,007]|gpu003|200Gb/s|0x8012|H100|compute"],
        REFUSED,
        msgspec.json.encode,
        regressions=[b"gpu\xff", b"||||\xff"],
        examples=60,
    ),
    Target(
        "cluster_url",
        lambda data: Remote(typed(data)),
        [b"head", b"[::1]:9451", b"https://head.example.org/railwatch/v1/topology"],
        REFUSED,
        can_be_asked,
        regressions=[b"head:", b"a..b", b"a/\xff"],
        examples=60,
    ),
    Target(
        "cluster_answer",
        cluster_answer,
        [http(PLACEMENT), chunked(PLACEMENT)],
        (RemoteError,),
        regressions=[http(b'{"error": "\xff"}', b"409 Conflict"), CHUNKED + b"-5\r\n"],
        examples=60,
    ),
    Target(
        "agent_answer",
        agent_answer,
        [chunked(b'{"uid": 997, "lacks": [{"name": "umad", "needs": "root", "costs": "switches"}]}')],
        (CollectorError,),
        regressions=[
            http(b"[]", b"409 Conflict"),
            http(b"{}", b"404 Not Found"),
            CHUNKED + b"fffffffffffffff\r\n",
        ],
        examples=60,
    ),
    Target("alerts", alerts, [ALERTS], (ValueError,), page_at_most_once, examples=40),
    Target(
        "export_manifest",
        over_an_edited_file,
        [b'{"schema": 1, "files": {"a.yml": "00"}}'],
        invariant=keeps_the_edit,
        regressions=[b'{"a": ' + b"[" * 5000],
        examples=40,
    ),
    Target(
        "redaction",
        blanked_urls,
        [b"a:b", b"&mail=a@b&next=http://c?d"],
        invariant=hold_no_secret,
        examples=60,
    ),
]
