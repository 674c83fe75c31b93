import json
import socket

import pytest

from railwatch.agent.cli.remote import Remote, RemoteError
from railwatch.agent.topology.cluster.write import write_fabric
from railwatch.collectors.common.errors import InputError
from support.agents import railwatch
from support.cabling import as_records
from support.canned_http import serving
from support.fleets import Fleet


def test_a_scan_on_standard_input_becomes_a_slurm_tree_that_keeps_its_names(tmp_path):
    (old := tmp_path / "topology.conf").write_text("SwitchName=rack1 Nodes=gpu[000-003]\n")
    fleet = Fleet(8, per_leaf=4)
    for rail in range(fleet.rails):
        fleet.pull_cable("gpu000", rail)
    arguments = "--from", "-", "--format", "slurm-tree", "--names-from", old, "--hosts", "gpu[000-006]"
    result = railwatch("fabric", *arguments, input=as_records(fleet.scan()))
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.splitlines()[1:3] == [
        "SwitchName=rack1 Nodes=gpu[000-003]",
        "SwitchName=leaf-gpu004 Nodes=gpu[004-006]",
    ]


def test_several_files_are_joined_and_a_cut_one_is_warned_of(tmp_path):
    (scan := tmp_path / "scan").write_text(as_records(Fleet(2).scan()).rpartition("vendid")[0])
    (domains := tmp_path / "domains").write_text("schema: 1\nnvlink_domains:\n  rack: gpu[000-001]\n")
    result = railwatch(
        "fabric", "--from", scan, "--from", domains, "--format=node-labels", "--label=nvlink=a.org/b"
    )
    assert result.stdout.count('"a.org/b": "nvlink-rack"') == 2
    assert "the scan is incomplete" in result.stderr


def test_the_cluster_is_asked_directly_whatever_proxy_is_set():
    fabric = Fleet(4).fabric()
    with (
        serving(body=write_fabric(fabric, "json").encode()) as (url, asked),
        serving(502) as (proxy, proxied),
    ):
        proxies = {"http_proxy": proxy, "HTTP_PROXY": proxy, "no_proxy": "", "NO_PROXY": ""}
        result = railwatch("fabric", "--cluster", f"{url}/railwatch/", env=proxies)
    assert result.stdout == write_fabric(fabric, "summary")
    assert (asked, proxied) == ([("/railwatch/v1/topology", b"")], [])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "give either --from FILE or --cluster URL"),
        (["--from", "/no/such"], "cannot read /no/such"),
        (["--from", "/dev/null"], "/dev/null:1: the file is empty"),
        (["--from", "/dev/null", "--hosts", "gpu[1-"], "--hosts: 'gpu[1-' is not a name"),
        (["--from", "/dev/null", "--label", "leaf"], "--label: '' is not a label key"),
    ],
)
def test_bad_input_gets_one_line(arguments, words):
    result = railwatch("fabric", *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    (line,) = result.stderr.splitlines()
    assert words in line


def test_a_request_and_its_answer_are_json():
    with serving(body=b"[1, 2]") as (url, requests):
        assert Remote(url.removeprefix("http://")).post("/v1/placements", {"gpus": 16}, list[int]) == [1, 2]
    assert [json.loads(body) for _, body in requests] == [{"gpus": 16}]


@pytest.mark.parametrize(
    ("answer", "words", "status"),
    [
        ((409, b'{"error": "only 8 GPUs are free"}'), "409 only 8 GPUs are free", 409),
        ((502, b"<html>"), "502 Bad Gateway", 502),
        ((502, b'{"error": "\xff"}'), "502 Bad Gateway", 502),
        ((502, b'{"a": ' + b"[" * 5000), "502 Bad Gateway", 502),
        ((302, b"", {"Location": "/elsewhere"}), "302 Found", 302),
        ((200, b"<html>"), "not a valid response from a railwatch cluster service", 200),
        ((200, b"[1", {"Content-Length": 9}), "no whole HTTP answer", None),
        ((None, b"hello\r\n"), "no whole HTTP answer", None),
    ],
)
def test_a_bad_answer_is_told_in_one_line(answer, words, status):
    with (
        serving(*answer) as (url, requests),
        pytest.raises(RemoteError, match=f"^{url}/v1/x: {words}") as caught,
    ):
        Remote(url).post("/v1/x", {}, list[int])
    assert (caught.value.status, len(requests)) == (status, 1)


def test_a_service_that_is_down_or_mute_is_named(monkeypatch):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{held.getsockname()[1]}"
        with pytest.raises(RemoteError, match=f"cannot reach {url}/v1/x: Connection refused"):
            Remote(url).get("/v1/x")
        held.listen()
        monkeypatch.setattr("railwatch.agent.cli.remote.TIMEOUT", 0.05)
        with pytest.raises(RemoteError, match=r"no answer within 0\.05 s"):
            Remote(url).get("/v1/x")


@pytest.mark.parametrize(
    "url",
    [
        "",
        "ftp://head",
        "http://",
        "head:port",
        "http://[::1",
        "a b",
        "http://u:p@head",
        "head:0",
        "a..b",
        "a/\udcff",
    ],
)
def test_what_is_no_url_is_refused_before_anything_is_sent(url):
    with pytest.raises(InputError, match="--cluster"):
        Remote(url)


def test_a_bare_host_means_the_services_own_port():
    assert Remote("head").url == "http://head:9451"
    assert Remote("https://head/v1/topology").url == "https://head"
