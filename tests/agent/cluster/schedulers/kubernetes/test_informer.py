"""What a real API server does too seldom to wait for, from a scripted one."""

import asyncio
import json
import time

import msgspec
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from railwatch.agent.cluster.schedulers.action_log import ActionLog
from railwatch.agent.cluster.schedulers.kubernetes.api import KubernetesClient
from railwatch.agent.cluster.schedulers.kubernetes.discovery import targets_of
from railwatch.agent.cluster.schedulers.kubernetes.informer import Informer
from railwatch.agent.cluster.schedulers.kubernetes.objects import EndpointSlice, Object, OptionalResource
from railwatch.collectors.common.errors import InputError
from support.kubernetes import write_kubeconfig
from support.waiting import eventually


def item(uid, version, name=""):
    return {"metadata": {"uid": uid, "name": name or uid, "resourceVersion": str(version)}}


def page(version, *items, more=""):
    return json.dumps({"metadata": {"resourceVersion": str(version), "continue": more}, "items": items})


def events(*pairs):
    return "".join(json.dumps({"type": kind, "object": it}, ensure_ascii=False) + "\n" for kind, it in pairs)


@pytest.fixture
async def follow(tmp_path):
    """Gives each answer in turn, then hangs. Returns the informer, and the query of each request."""
    answers, queries = asyncio.Queue(), []

    async def answer(request):
        queries.append(dict(request.query) | {"at": time.monotonic()})
        given = await answers.get()
        return given if isinstance(given, web.Response) else web.Response(text=given)

    app = web.Application()
    app.router.add_get("/things", answer)
    async with TestServer(app, handler_cancellation=True) as server:
        api = KubernetesClient(write_kubeconfig(tmp_path / "config", str(server.make_url("")), "token"))
        informer = Informer(
            api, "/things", Object, lambda it: it.metadata.name, lambda: None, ActionLog("test", (), ())
        )
        task = asyncio.create_task(informer.run())

        async def play(*texts):
            wanted = len(queries) + len(texts) + (not queries)
            for text in texts:
                answers.put_nowait(text)
            await eventually(lambda: len(queries) == wanted)
            return informer, queries

        yield play
        task.cancel()
        await asyncio.wait([task])


async def test_pages_are_joined_and_a_watch_resumes_at_its_bookmark(follow):
    informer, queries = await follow(
        page(5, item("a", 1), more="rest"),
        page(5, item("b", 2)),
        events(
            ("MODIFIED", item("a", 6, "x\u2028\x85y")), ("DELETED", item("b", 7)), ("BOOKMARK", item("", 40))
        ),
    )
    assert informer.items == {"a": "x\u2028\x85y"}
    assert (queries[1]["continue"], queries[2]["resourceVersion"], queries[3]["resourceVersion"]) == (
        "rest",
        "5",
        "40",
    )


async def test_a_watch_that_is_too_old_starts_from_a_new_list(follow, caplog):
    gone = events(("ERROR", {"code": 410, "message": "too old resource version"}))
    informer, _ = await follow(page(5, item("a", 1)), gone, page(90, item("b", 80)))
    assert (informer.items, informer.current, caplog.text) == ({"b": "b"}, True, "")


@pytest.mark.parametrize(
    "refusal",
    [
        lambda: web.Response(status=429, headers={"Retry-After": "1"}),
        lambda: events(("ERROR", {"code": 500, "details": {"retryAfterSeconds": 1}})),
    ],
    ids=["header", "event"],
)
async def test_after_an_error_the_watch_resumes_when_the_server_allows(follow, refusal):
    informer, queries = await follow(page(5, item("a", 1)), events(("ADDED", item("b", 6))), refusal())
    assert not informer.current
    assert (queries[3]["watch"], queries[3]["resourceVersion"]) == ("true", "6")
    assert queries[3]["at"] - queries[2]["at"] >= 1
    await follow(events(("DELETED", item("a", 7))))
    assert (informer.items, informer.current, informer.failure) == ({"b": "b"}, True, None)


async def test_a_list_that_is_asked_for_is_not_replaced_by_a_resumed_watch(follow):
    informer, queries = await follow(page(5, item("a", 1)))
    informer.list_again()
    await eventually(lambda: len(queries) == 3)
    assert ("watch" in queries[2], informer.current) == (False, False)


async def test_an_invalid_answer_and_half_a_list_lose_nothing(follow):
    informer, _ = await follow(page(5, item("a", 1)), "<html>\n", page(9, more="rest"), "{}")
    assert (informer.items, informer.current) == ({"a": "a"}, False)
    assert "answer is not valid" in informer.failure


async def test_a_watch_that_lags_does_not_undo_a_write(follow):
    informer, _ = await follow(page(5, item("a", 1)))
    informer.written(msgspec.convert(item("a", 10, "written"), Object))
    informer.written(msgspec.convert(item("deleted meanwhile", 8), Object))
    await follow(events(("MODIFIED", item("a", 9, "before"))))
    assert informer.items == {"a": "written"}


async def test_a_resource_that_is_turned_on_later_is_found_in_its_version(tmp_path, monkeypatch):
    async def answer(request):
        if request.path == "/apis/example.org/v1beta2" and seen:
            return web.json_response({"resources": [{"name": "things"}]})
        if request.path == "/apis/example.org/v1beta2/things":
            return web.Response(text="" if "watch" in request.query else page(5, item("a", 1)))
        return web.Response(status=404)

    monkeypatch.setattr("railwatch.agent.cluster.schedulers.kubernetes.informer._REDISCOVERY", 0)
    app, seen = web.Application(), []
    app.router.add_get("/{path:.*}", answer)
    async with TestServer(app) as server:
        api = KubernetesClient(write_kubeconfig(tmp_path / "config", str(server.make_url("")), "token"))
        things, log = OptionalResource("example.org", "things", ("v1", "v1beta2")), ActionLog("test", (), ())
        informer = Informer(api, things, Object, bool, lambda: seen.append(list(informer.items)), log)
        task = asyncio.create_task(informer.run())
        await eventually(lambda: seen == [[], ["a"]])
        task.cancel()
        await asyncio.wait([task])


def test_a_dual_stack_agent_is_followed_once_on_its_own_port():
    def endpoints(family, ports, **addresses):
        document = {
            "addressType": family,
            "ports": [{"name": name, "port": port} for name, port in ports.items()],
            "endpoints": [{"addresses": [address], "nodeName": node} for node, address in addresses.items()],
        }
        return msgspec.convert(document, EndpointSlice)

    slices = [
        endpoints("IPv6", {"": 9450}, a="2001:db8::1", b="2001:db8::2"),
        endpoints("IPv4", {"dcgm": 9400, "https": 9450}, a="192.0.2.1"),
        endpoints("IPv4", {}, c="192.0.2.3"),
    ]
    assert targets_of(slices) == [
        "http://[2001:db8::2]:9450",
        "https://192.0.2.1:9450",
    ]


@pytest.mark.parametrize(
    "text", ["", "[]", "users: [token: s3cret\n  x: :", "clusters: []\ncontexts: []", "\0"]
)
def test_a_bad_kubeconfig_gets_one_line_that_quotes_nothing(tmp_path, text):
    (tmp_path / "config").write_text(text)
    with pytest.raises(InputError, match=r"\A--kubeconfig \S+config: .+\Z") as error:
        KubernetesClient(tmp_path / "config")
    assert "s3cret" not in str(error.value)


def test_a_missing_kubeconfig_is_not_looked_for_elsewhere(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(write_kubeconfig(tmp_path / "other", "http://127.0.0.1:1", "token")))
    with pytest.raises(InputError, match="not found"):
        KubernetesClient(tmp_path / "absent")
