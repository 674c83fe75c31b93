import csv
import io
import json
import tarfile
import time
import zipfile

import pytest

from railwatch.agent.cli import node_history
from railwatch.agent.cli.history_text import csv_text
from railwatch.agent.health.finding import Severity
from railwatch.agent.health.verification import Outcome, Verification
from railwatch.agent.history import store
from railwatch.agent.history.parameters import parse_query
from railwatch.agent.history.query import HistoryReport
from railwatch.agent.history.records import Excuse, Incident
from railwatch.collectors.common.errors import InputError
from railwatch.collectors.filetree import DiskTree
from railwatch.collectors.inventory import parse_vpd, read_card, read_machine
from support.agents import railwatch
from support.nodes import settings_of

SMALL = ("--simulate", "roce-l40s")
NOW = 1_800_000_000


def incident(name="1", **rest):
    fields = {"host": "sim-roce-l40s", "check": "gpu_lost", "severity": Severity.CRITICAL, "opened": NOW}
    return Incident(id=name, **{"component": "gpu1", "device": "gpu1"} | fields | rest)


@pytest.mark.parametrize(
    "text",
    ["=HYPERLINK(A1)", "+1+1", "-2", "@SUM(A1)", " =1", "1655728578996", "0000:61:00.0", "12e3", "3-4"],
)
def test_a_cell_that_a_spreadsheet_would_work_out_stays_text(text):
    report = HistoryReport(incidents=(incident(serial=text, workloads=(text,), summary='a "b",\r\nc'),))
    (row,) = csv.DictReader(io.StringIO(csv_text(report, None)))
    assert row["serial"] == row["workloads"] == f"'{text}"
    assert (row["summary"], row["opened"], row["closed"]) == (r'a "b",\r\nc', "2027-01-15T08:00:00+00:00", "")


@pytest.mark.parametrize("text", ["24h", "1d", "2027-01-14T08:00Z", "2027-01-14 09:00+01:00", "1799913600"])
def test_a_time_may_be_an_age_a_date_or_unix_time(text):
    assert parse_query({"since": text}, NOW).since == NOW - 86_400


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"job": ""}, "job: '' is not valid"),
        ({"host": ","}, "names no host"),
        ({"since": "7"}, "an age such as 7d"),
        ({"since": "20270114"}, "an age such as 7d"),
        ({"since": "1d", "until": "2d"}, "since is later than until"),
        ({"by": "node"}, "by: 'node' is not valid"),
        ({"sort": "count"}, "sort needs by"),
        ({"limit": "0"}, "limit: '0' is not valid"),
    ],
)
def test_a_question_that_cannot_be_meant_is_refused(given, cause):
    with pytest.raises(InputError, match=cause):
        parse_query(given, NOW)


def test_a_test_is_recorded_without_an_agent(tmp_path):
    settings, now = settings_of(state_dir=str(tmp_path / "new")), time.time()
    assert node_history.past_verifications(settings, 5) == []
    runs = [
        Verification(host="a", started=now - n, finished=now, outcome=Outcome.PASSED, summary="")
        for n in (1, 2)
    ]
    for each in runs:
        node_history.record(settings, each)
    assert node_history.past_verifications(settings, 5) == runs


def test_evidence_has_the_parts_own_past_and_nobodys_name(tmp_path):
    flags = (*SMALL, "--state-dir", tmp_path, "--fault=remap-failed:gpu1")
    railwatch("check", *flags)
    (found,) = json.loads(railwatch("history", "--state-dir", tmp_path, "--format=json").stdout)["incidents"]
    before = time.time() - 9000
    past = {"opened": before, "closed": before + 60}
    store.write(
        tmp_path / store.NODE_FILE,
        [
            incident(
                "own", uuid=found["uuid"], device="gpu2", workloads=("pod:ml/secret", "slurm:812"), **past
            ),
            incident("predecessor", uuid="GPU-another", **past),
            incident("drill", uuid=found["uuid"], excused=Excuse.DRILL, **past),
            incident("node", check="driver_hung", component="node", device="node", **past),
        ],
    )
    result = railwatch("evidence", found["serial"], tmp_path / "gpu.tar.gz", *flags)
    assert "2 incidents of gpu1; NVIDIA's RMA conditions met: Row remapping has failed" in result.stderr
    with tarfile.open(tmp_path / "gpu.tar.gz") as archive:
        files = {each.name.removeprefix("evidence/"): archive.extractfile(each).read() for each in archive}
    evidence = json.loads(files["evidence.json"])
    assert [each["id"] for each in evidence["incidents"]] == ["own", found["id"]]
    assert [each["id"] for each in evidence["node_incidents"]] == ["node"]
    assert evidence["incidents"][0]["workloads"] == ["pod", "slurm:812"]
    assert evidence["part"]["serial"] == found["serial"]
    assert not any(b"secret" in content for content in files.values())
    assert b"): 64, " in files["kernel.log"]
    assert b"): 64, " in files["summary.txt"]
    (tmp_path / "capture.json.gz").write_bytes(files["capture.json.gz"])
    assert "gpu_remap_failed" in railwatch("check", "--replay", tmp_path / "capture.json.gz").stdout

    # It no longer answers, so its serial number and its flag come from its past.
    railwatch("evidence", "gpu1", tmp_path / "lost.zip", *flags, "--fault=gpu-lost:gpu1")
    evidence = json.loads(zipfile.ZipFile(tmp_path / "lost.zip").read("evidence/evidence.json"))
    assert evidence["part"]["serial"] == found["serial"]
    assert [each["result"] for each in evidence["conditions"]] == ["met", "unknown"]


def test_evidence_of_no_such_part_writes_nothing(tmp_path):
    result = railwatch("evidence", "gpu9", tmp_path / "gpu.zip", *SMALL)
    assert (result.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "there is no component 'gpu9'" in result.stderr


def test_a_cards_serial_comes_from_its_vital_product_data_and_the_machines_from_dmi(tmp_path):
    """The values and their padding are those that lspci shows for a ConnectX-7."""
    fields = {b"PN": b"MCX75310AAS-NEAT         ", b"EC": b"AA", b"V2": b"SN", b"SN": b"MT2340J88735   "}
    body = b"".join(key + bytes([len(value)]) + value for key, value in fields.items())
    vpd = b"\x82\x0a\x00ConnectX-7\x90" + len(body).to_bytes(2, "little") + body + b"\x78"
    for path, content in {
        "bus/pci/devices/0000:19:00.0/vpd": vpd,
        "class/dmi/id/product_serial": b"7XK\n",
    }.items():
        (tmp_path / path).parent.mkdir(parents=True)
        (tmp_path / path).write_bytes(content)
    assert read_card(DiskTree(tmp_path), "0000:19:00.0") == {
        "product": "ConnectX-7",
        "part_number": "MCX75310AAS-NEAT",
        "revision": "AA",
        "serial": "MT2340J88735",
    }
    assert read_machine(DiskTree(tmp_path)) == {"serial": "7XK"}
    assert "serial" not in parse_vpd(vpd[:-8])
