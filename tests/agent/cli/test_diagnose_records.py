"""`railwatch diagnose` on flight recorder dumps, RAS replies and NCCL's log, as a user runs it."""

import contextlib
import gzip
import json
import os
import pickle
import re
import shutil
import socketserver
import threading
import time

import pytest
from msgspec.structs import replace

from railwatch.agent.cli.diagnose import command as diagnose_command
from railwatch.agent.cli.job_records import dumps as reading
from railwatch.agent.cli.job_records import ras
from railwatch.agent.health.finding import Severity
from railwatch.agent.history import store
from railwatch.agent.history.records import Incident
from support import dumps, needs
from support.clusters import finding, running_cluster, stand_ins
from support.dumps import entry
from support.fleets import Fleet
from support.waiting import until

WORLD = {0: [0, 1, 2, 3]}
PAIRS = WORLD | {1: [0, 1], 2: [2, 3]}
DONE = entry(0, 1, finished=True)
FROZEN_2 = {rank: [DONE] if rank == 2 else [DONE, entry(0, 2)] for rank in range(4)}


@pytest.fixture
def command():
    return diagnose_command


@pytest.fixture
def diagnose(run):
    def diagnose(*arguments):
        _, out, err = run("--format=json", *arguments)
        assert out, err
        return json.loads(out)

    return diagnose


def ranks(answer):
    return answer["verdict"], [each["rank"] for each in answer["culprits"]]


def places(answer):
    return [(each["rank"], each["host"], each["gpu"], each["component"]) for each in answer["culprits"]]


@pytest.mark.parametrize(("case", "cause"), [("gpu_error_1st", "its GPU"), ("lock_gil_1st", "its own code")])
def test_a_labelled_hang_gives_its_injected_ranks_and_no_other(diagnose, case, cause):
    folder = needs.shared(f"flight-recorder/{case}")
    injected = json.loads(re.search(r"Fault ranks: (.*)", (folder / "fault_injection.log").read_text())[1])
    answer = diagnose("--dumps", folder)
    assert ranks(answer) == ("stalled", injected)
    assert all(cause in " ".join(each["evidence"]) for each in answer["culprits"])


@pytest.mark.parametrize(("lost", "named"), [([9], [9, 14]), ([9, 14], [9, 14]), ([3], [9, 14])])
def test_a_missing_dump_is_blamed_only_if_ranks_wait_for_it(diagnose, tmp_path, lost, named):
    for rank in set(range(16)) - set(lost):
        (tmp_path / f"_dump_{rank}").symlink_to(needs.shared(f"flight-recorder/lock_gil_1st/_dump_{rank}"))
    assert ranks(diagnose("--dumps", tmp_path)) == ("stalled", named)


HANGS = {
    "all finished": (WORLD, {rank: [DONE] for rank in range(4)}, "healthy", []),
    "all arrived": (WORLD, {rank: [entry(0, 1)] for rank in range(4)}, "stalled", []),
    "timed out": (WORLD, {r: [entry(0, 1, retired=True)] if r else [] for r in range(4)}, "stalled", [0]),
    "last rank dead": (WORLD, {rank: [entry(0, 1)] for rank in range(3)}, "stalled", [3]),
    "one dump of four": (WORLD, {0: [entry(0, 1)]}, "stalled", []),
    "finished, but not all gathered": (WORLD, {0: [DONE], 1: [DONE]}, "unknown", []),
    "another collective": (
        WORLD,
        {rank: [entry(0, 1, "all_gather" if rank == 1 else "all_reduce")] for rank in range(4)},
        "stalled",
        [1],
    ),
    "another shape": (
        WORLD,
        {r: [entry(0, 1, input_sizes=[[8 + (r == 3)]])] for r in range(4)},
        "stalled",
        [3],
    ),
    "a chain": (
        PAIRS,
        {0: [entry(0, 2)], 1: [entry(0, 2)], 2: [DONE, entry(2, 1)], 3: [DONE]},
        "stalled",
        [3],
    ),
    "a pipeline": (
        WORLD,
        {0: [entry(0, 1, "recv 0<-1")], 1: [entry(0, 1, "recv 1<-2")], 2: [], 3: [entry(0, 1, "send 3->0")]},
        "stalled",
        [2],
    ),
    "a link holds a pair, and the others wait for them": (
        PAIRS,
        {0: [entry(0, 2)], 1: [entry(0, 2)], 2: [DONE, entry(2, 1)], 3: [DONE, entry(2, 1)]},
        "stalled",
        [],
    ),
    "a finished batch of sends": (
        WORLD,
        {r: [entry(0, 1, f"send {r}->0"), entry(0, 2, "coalesced", finished=True)] for r in range(4)},
        "healthy",
        [],
    ),
    "a root that has sent": (
        {0: [0, 1, 2]},
        {0: [entry(0, 1, "broadcast", finished=True), entry(0, 2)], 1: [], 2: [entry(0, 1, "broadcast")]},
        "stalled",
        [1],
    ),
}


@pytest.mark.parametrize(("groups", "entries", "verdict", "named"), HANGS.values(), ids=HANGS)
def test_the_culprit_is_where_the_waiting_ends(diagnose, tmp_path, groups, entries, verdict, named):
    assert ranks(diagnose("--dumps", dumps.write(tmp_path, groups, entries))) == (verdict, named)


def test_dumps_written_in_full_flight_blame_nobody(diagnose, tmp_path):
    for path in dumps.write(tmp_path, WORLD, FROZEN_2).iterdir():
        os.utime(path, (dumps.LAUNCHED, dumps.LAUNCHED))
    assert ranks(diagnose("--dumps", tmp_path)) == ("unknown", [])


def test_an_earlier_runs_dump_does_not_hide_a_dead_rank(diagnose, tmp_path):
    dumps.write(tmp_path, WORLD, {rank: [entry(0, 1)] for rank in range(4)})
    os.utime(tmp_path / "trace_1", (0, dumps.LAUNCHED - 3600))
    answer = diagnose("--dumps", tmp_path)
    assert ranks(answer) == ("stalled", [1])
    assert "an earlier run" in answer["culprits"][0]["evidence"][0]


@pytest.mark.parametrize("prefix", ["", "_dump_", "job812_rank", "job812"])
def test_any_prefix_will_do_among_other_files(diagnose, tmp_path, prefix):
    dumps.write(tmp_path, WORLD, FROZEN_2, prefix)
    (tmp_path / "slurm-812.out").write_text("step 1\n")
    (tmp_path / "config1.json").write_text('{"lr": 1}')
    assert ranks(diagnose("--dumps", tmp_path)) == ("stalled", [2])


def test_two_runs_in_one_folder_must_be_told_apart(run, diagnose, tmp_path):
    dumps.write(tmp_path, WORLD, FROZEN_2, "a_")
    dumps.write(tmp_path, WORLD, {rank: [DONE] for rank in range(4)}, "b_")
    assert "choose one, as in --dumps" in run("--dumps", tmp_path)[2]
    assert ranks(diagnose("--dumps", tmp_path / "a_")) == ("stalled", [2])


def test_dumps_may_be_in_a_folder_for_each_host(diagnose, tmp_path):
    for rank, own in FROZEN_2.items():
        dumps.write(tmp_path / f"host{rank // 2}", WORLD, {rank: own})
    assert ranks(diagnose("--dumps", tmp_path)) == ("stalled", [2])


class Runs:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


BAD_DUMPS = {
    "cut short": b"\x80\x02}(X\x07\0\0\0vers",
    "empty": b"",
    "huge memo": b"\x80\x02Nr\xff\xff\xff\x7f.",
    "deep key": b"\x80\x02})" + b"\x85" * 3_000_000 + b"Ns.",
    "endless hash": b"\x80\x02})" + b"2\x86" * 80 + b"Ns.",
    "too large": b"\x80" * (reading.MAX_BYTES + 1),
}


@pytest.mark.parametrize("kind", ["code", *BAD_DUMPS])
def test_a_bad_dump_runs_nothing_and_spoils_no_other(diagnose, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(reading, "MAX_CPU_SECONDS", 0.5)
    folder = dumps.write(tmp_path / "dumps", WORLD, FROZEN_2)
    (folder / "trace_1").write_bytes(BAD_DUMPS.get(kind, pickle.dumps(Runs(tmp_path / "ran"), 2)))
    answer = diagnose("--dumps", folder)
    assert ranks(answer) == ("stalled", [2])
    assert answer["reasons"][-1].startswith("Rank 1: Its dump cannot be read")
    assert not (tmp_path / "ran").exists()


def test_dumps_cannot_together_fill_the_memory(run, tmp_path, monkeypatch):
    for rank in range(6):
        document = {"version": "2.9", "pg_config": {"0": {"ranks": f"[{rank}]".ljust(1 << 20)}}}
        (tmp_path / f"trace_{rank}").write_bytes(pickle.dumps(document, 2))
    monkeypatch.setattr(reading, "MAX_MEMBER_TEXT", 4 << 20)
    assert "trace_4 list more ranks than any job" in run("--dumps", tmp_path)[2]


def reply(name):
    return needs.shared(f"nccl-ras/{name}")


@pytest.mark.parametrize(
    ("name", "verdict", "named"),
    [
        ("2.27.7-healthy.txt", "healthy", None),
        ("2.30.7-healthy.txt", "healthy", None),
        ("2.30.7-healthy.json.raw", "healthy", None),
        ("2.27.7-rank2-async-error.txt", "stalled", (None, "127.0.1.1", "gpu2")),
        ("2.30.7-rank2-async-error.txt", "stalled", (None, "127.0.1.1", "gpu2")),
        ("2.30.7-rank2-async-error.json.raw", "stalled", (2, "127.0.1.1", "gpu2")),
        ("2.27.7-rank5-behind.txt", "unknown", (None, "127.0.1.2", "gpu1")),
        ("2.30.7-rank5-behind.txt", "unknown", (None, "127.0.1.2", "gpu1")),
        ("2.30.7-rank5-behind.json.raw", "unknown", (5, "127.0.1.2", "gpu1")),
        ("2.28.9-rank6-dead.json.raw", "stalled", (6, "127.0.1.2", "gpu2")),
        ("2.28.9-rank6-stopped.json.raw", "stalled", (6, "127.0.1.2", "gpu2")),
        ("2.30.7-rank6-dead.json.raw", "stalled", (6, "127.0.1.2", "gpu2")),
        ("2.30.7-rank6-dead.txt", "stalled", (6, "127.0.1.2", "gpu2")),
        ("2.30.7-rank6-stopped.json.raw", "stalled", (6, "127.0.1.2", "gpu2")),
        ("2.30.7-rank6-stopped.txt", "stalled", (6, "127.0.1.2", "gpu2")),
        ("2.30.7-rank6-stopped-first-answer.json.raw", "stalled", None),
    ],
)
def test_each_ras_reply_gives_its_label(diagnose, name, verdict, named):
    answer = diagnose("--ras", reply(name))
    assert (answer["verdict"], places(answer)) == (verdict, [(*named, None)] if named else [])


def test_only_two_equal_replies_show_a_stall(diagnose):
    behind, earlier = reply("2.30.7-rank5-behind.json.raw"), reply("2.30.7-healthy.json.raw")
    assert ranks(diagnose("--ras", behind, "--ras", behind)) == ("stalled", [5])
    assert ranks(diagnose("--ras", earlier, "--ras", behind)) == ("healthy", [])
    assert ranks(diagnose("--ras", earlier, "--ras", earlier)) == ("unknown", [])


def test_a_reply_that_is_cut_short_is_not_healthy(run, tmp_path):
    for name in ("2.30.7-rank6-dead.txt", "2.30.7-rank6-dead.json.raw"):
        (tmp_path / "cut").write_bytes(reply(name).read_bytes()[:700])
        status, out, err = run("--ras", tmp_path / "cut")
        assert (status > 1, out, "cut short" in err) == (True, "", True)


@contextlib.contextmanager
def ras_server(*answers):
    """Gives each connection the next answer; None is a stopped process, which never greets."""
    left, queries = list(answers), []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            answer = left.pop(0)
            for line in self.rfile:
                if answer and line == b"CLIENT PROTOCOL 2\n":
                    self.wfile.write(b"SERVER PROTOCOL 2\n")
                elif answer and line.endswith(b"STATUS\n"):
                    queries.append(answer)
                    self.wfile.write(reply(answer).read_bytes())
                    return
                elif answer and answer.startswith("2.27") and line.startswith(b"SET"):
                    self.wfile.write(b"ERROR: Unknown command " + line)
                elif answer and line.startswith(b"TIMEOUT"):
                    self.wfile.write(b"OK\n")

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}", queries
        finally:
            server.shutdown()
            thread.join()


@pytest.mark.parametrize(
    ("answers", "named"),
    [
        ((None, "2.30.7-rank6-stopped-first-answer.json.raw", "2.30.7-rank6-stopped.json.raw"), "gpu2"),
        (("2.28.9-rank6-dead.json.raw",), "gpu2"),
        (("2.27.7-rank5-behind.txt",) * 2, "gpu1"),
    ],
)
def test_a_live_query_asks_no_more_than_it_must(diagnose, monkeypatch, answers, named):
    reply("")
    monkeypatch.setattr(ras, "INTERVAL", 0)
    with ras_server(*answers) as (address, queries):
        answer = diagnose("--ras", address)
    assert (answer["verdict"], [each["gpu"] for each in answer["culprits"]]) == ("stalled", [named])
    assert queries == list(filter(None, answers))


def test_a_mistyped_file_is_not_taken_for_a_host(run):
    assert "cannot read reply.txt" in run("--ras", "reply.txt")[2]


# The forms are those of the format strings in NCCL 2.18, 2.21, 2.27 and 2.30.
def started(hosts=("gpu000", "gpu001"), gpus=2, bus=("1b000", "43000")):
    for rank in range(len(hosts) * gpus):
        host, gpu = divmod(rank, gpus)
        start = f"{rank}: {hosts[host]}:{700 + rank}:{800 + rank} [{gpu}] NCCL INFO"
        yield f"{start} NET/IB : Using [0]mlx5_0:1/IB [RO]; OOB ib0:127.0.1.{host + 1}<0>"
        for own, size in ((gpu, gpus), (rank, len(hosts) * gpus)):
            yield (
                f"{start} ncclCommInitRank comm 0x55d0 rank {own} nranks {size} cudaDev {gpu} nvmlDev {gpu} "
                f"busId {bus[gpu]} commId 0x9f2 - Init COMPLETE"
            )


def warning(host, message):
    return f"[2026-01-05 10:00:01] {host}:701:990 [1] transport/net_ib.cc:2458 NCCL WARN {message}"


def failed(host, peer, rest="status=12 opcode=0 len=0 vendor err 129 (Send) hca mlx5_3"):
    return warning(host, f"NET/IB: Got completion from peer 127.0.1.{peer}<40111> with {rest}")


LOGS = {
    "one pair": ([failed("a", 2)], [("a", "mlx5_3"), ("b", None)]),
    "a common peer": (
        [
            failed("a", 2, "error 12, opcode 0, len 0, vendor err 129 (Recv)"),
            failed(
                "c", 2, "status=IBV_WC_RETRY_EXC_ERR(12) opcode=IBV_WC_SEND(0) vendor_err=129  hca mlx5_3"
            ),
            failed("c", 1, "status=5 opcode=0 len=0 vendor err 249 (Recv)"),
        ],
        [("b", None)],
    ),
    "a port": (
        [warning("b", "NET/IB : mlx5_3:1 Got non-fatal async event: port error(10)"), failed("a", 2)],
        [("b", "cable:mlx5_3/1")],
    ),
    "an adapter": (
        [warning("c", "NET/IB : mlx5_0:1 async fatal event: local catastrophic error")],
        [("c", "mlx5_0")],
    ),
    "a process that ended": (
        [
            warning("a", "socketProgress: Connection closed by remote peer c.example.org<4011>"),
            warning("b", "socketProgress: Connection closed by remote peer a.example.org<4011>"),
        ],
        [("c", None)],
    ),
    "a flap long before a process ended": (
        [
            warning("b", "NET/IB : mlx5_3:1 Got async event : port error"),
            warning("a", "socketProgress: Connection closed by remote peer c.example.org<4011>"),
        ],
        [("c", None)],
    ),
    "a flap on a host whose transfers did not fail": (
        [warning("c", "NET/IB : mlx5_3:1 Got async event : port error"), failed("a", 2)],
        [("a", "mlx5_3"), ("b", None)],
    ),
    "a flap that did no harm": ([warning("b", "NET/IB : mlx5_3:1 Got async event : port error")], []),
}


@pytest.mark.parametrize(("lines", "named"), LOGS.values(), ids=LOGS)
def test_a_log_names_the_common_end(diagnose, tmp_path, lines, named):
    (tmp_path / "job.log.gz").write_bytes(gzip.compress("\r\n".join([*started("abc"), *lines]).encode()))
    answer = diagnose("--log", tmp_path)
    assert [(each["host"], each["component"]) for each in answer["culprits"]] == named
    assert answer["verdict"] == ("stalled" if named else "unknown")


def test_records_place_each_others_culprits(diagnose, tmp_path):
    folder = dumps.write(tmp_path / "dumps", WORLD, FROZEN_2)
    (tmp_path / "hosts").write_text("a\na\nb\nb\n")
    assert places(diagnose("--dumps", folder, "--hostfile", tmp_path / "hosts")) == [(2, "b", None, None)]
    (tmp_path / "log").write_text("\n".join(started(gpus=4, bus=("1b000", "43000", "52000", "61000"))))
    answer = diagnose("--ras", reply("2.30.7-rank5-behind.txt"), "--log", tmp_path / "log")
    assert places(answer) == [(5, "gpu001", "gpu1", None)]
    shutil.rmtree(folder)
    dumps.write(folder, {0: list(range(8))}, {rank: [entry(0, 1)] for rank in range(8) if rank != 6})
    answer = diagnose("--dumps", folder, "--ras", reply("2.30.7-rank6-dead.txt"), "--log", tmp_path / "log")
    assert places(answer) == [(6, "gpu001", "gpu2", None)]


def test_a_list_of_hosts_is_not_taken_for_a_list_of_ranks(run, tmp_path):
    (tmp_path / "hosts").write_text("a\nb\nc\nd\ne\n")
    _, out, err = run("--ras", reply("2.30.7-rank6-dead.json.raw"), "--hostfile", tmp_path / "hosts")
    assert (out, "the job has 8 ranks" in err) == ("", True)


def test_the_cluster_service_gives_the_rail_and_its_fault(run, tmp_path):
    fleet = Fleet(2, per_leaf=2)
    graph = fleet.graph("gpu001")
    # In a container, the job's GPU 0 is the host's GPU 3.
    bus = [re.sub("[:.]", "", graph.gpus[at].pci_address).lstrip("0") for at in (3, 4)]
    (tmp_path / "log").write_text("\n".join(started(bus=bus)))
    folder = dumps.write(tmp_path / "dumps", WORLD, FROZEN_2)
    own = replace(finding("port_down", "cable:mlx5_5/1"), device="mlx5_5")
    with stand_ins(fleet) as agents, running_cluster(tmp_path / "cluster", agents.flag) as cluster:
        agents["gpu001"].report(finding("gpu_lost", "gpu7"), own)
        until(lambda: b"port_down" in cluster.get("/v1/hosts/gpu001/findings").body)
        status, out, _ = run("--dumps", folder, "--log", tmp_path / "log", "--cluster", cluster.url)
    assert (status, out.splitlines()[0]) == (
        2,
        "STALLED: likeliest culprit rank 2 (gpu001 gpu3 cable:mlx5_5/1)",
    )
    assert "Its rail is mlx5_5." in out
    assert "gpu_lost" not in out


def test_an_incident_at_the_onset_is_found_after_it_has_closed(run, tmp_path):
    lost = Incident(
        id="1",
        host="gpu001",
        check="gpu_lost",
        severity=Severity.CRITICAL,
        component="gpu0",
        device="gpu0",
        summary="gpu0 fell off the bus",
        opened=(onset := time.time() - 7200),
        closed=onset + 3600,
    )
    late = {rank: [entry(0, 1, time_created_ns=int(onset * 1e9))] for rank in (0, 1, 3)}
    folder = dumps.write(tmp_path / "dumps", WORLD, late)
    (tmp_path / "log").write_text("\n".join(started()))
    (tmp_path / "cluster").mkdir()
    store.write(tmp_path / "cluster" / store.CLUSTER_FILE, [lost])
    with (
        stand_ins(Fleet(2, per_leaf=2)) as agents,
        running_cluster(tmp_path / "cluster", agents.flag) as cluster,
    ):
        until(lambda: cluster.json("/v1/incidents")["incidents"] and cluster.json("/v1/scores")["hosts"][1:])
        _, out, _ = run("--dumps", folder, "--log", tmp_path / "log", "--cluster", cluster.url)
    assert out.splitlines()[0] == "STALLED: likeliest culprit rank 2 (gpu001 gpu0)"
    assert "At the time: gpu0 fell off the bus (gpu_lost" in out
