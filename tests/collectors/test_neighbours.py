import asyncio
import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from railwatch.collectors.common.clock import ManualClock
from railwatch.collectors.common.errors import CollectorError, NotPresentError
from railwatch.collectors.common.program import ProgramResult
from railwatch.collectors.neighbours.answers import parse_lldp, parse_node_description, parse_node_info
from railwatch.collectors.neighbours.collector import REFRESH, NeighbourCollector
from railwatch.collectors.readings.neighbours import Neighbour
from railwatch.collectors.readings.rdma import PORT_ACTIVE, PORT_DOWN, Adapter, Port, Rdma
from support import needs

NODE_INFO = b"""\
NodeType:........................Switch
SystemGuid:......................0x0000000000000001
Guid:............................0x0002c90400000000
LocalPort:.......................17
"""
LEAF = Neighbour("0002c90400000000", "leaf-3", "17")


@pytest.mark.parametrize(
    ("capture", "heard"),
    [
        ("bjg45", {"ens11f0": Neighbour("0c:4f:9b:c4:18:61", "bj08-m1-a10-40-swl017", "25GE1/0/39")}),
        (
            "clnet36",
            {
                "ens14f0np0": Neighbour("28:c9:7a:b2:ab:b8", "CL-A052A", "Twenty-FiveGigE1/0/16"),
                "eth0": Neighbour("90:74:2e:ed:72:c0", "CL-RLF233", "FourHundredGigE1/0/98"),
            },
        ),
        (
            "dracog24",
            {"eth1": Neighbour("5c:f7:96:ab:07:13", "TJWQHY_D2_401-C-01-47.VEGS0-0-50", "ethernet12a")},
        ),
        ("empty", {}),
    ],
)
def test_real_lldp_output(capture, heard):
    assert parse_lldp(needs.shared(f"fabric/lldpctl-{capture}.json").read_bytes()) == heard


def lldp(*interfaces):
    return json.dumps({"lldp": {"interface": list(interfaces)}}).encode()


def peer(chassis_id, role="Bridge"):
    chassis = {"id": {"type": "mac", "value": chassis_id}, "capability": {"type": role, "enabled": True}}
    return {"chassis": chassis, "port": {"id": {"type": "mac", "value": "02:00"}, "descr": "swp1"}}


def test_only_a_lone_switch_counts():
    output = lldp({"a": peer("1")}, {"a": peer("2", "Station")}, {"b": peer("1")}, {"b": peer("3")})
    assert parse_lldp(output) == {"a": Neighbour("1", None, "swp1")}


_KEYS = st.sampled_from(["chassis", "port", "id", "value", "type", "capability", "enabled", "descr", "eth0"])


@given(st.recursive(st.none() | st.text() | st.integers(), lambda x: st.lists(x) | st.dictionaries(_KEYS, x)))
def test_json_of_any_shape_gives_only_printable_names(shape):
    heard = parse_lldp(lldp(shape, {"a": shape}, {"b": {"chassis": {"id": {"value": shape}}}}))
    assert all(each.switch_id.isprintable() for each in heard.values())


@given(st.binary())
def test_noise_is_no_answer(noise):
    assert parse_node_info(noise) is None
    assert (parse_node_description(b"Node Description:...." + noise) or "").isprintable()
    with pytest.raises(CollectorError, match="did not print its JSON"):
        parse_lldp(noise)


def test_an_adapter_at_the_far_end_is_no_switch():
    assert parse_node_info(NODE_INFO.replace(b"Switch", b"Channel Adapter")) is None


class Bench:
    def __init__(self, link_layer="InfiniBand"):
        self.clock, self.state, self.link_layer = ManualClock(), PORT_ACTIVE, link_layer
        self.asked, self.instead = [], None
        self.collector = NeighbourCollector(self._rdma, self._run, self.clock)

    def _rdma(self):
        ports = (Port(1, self.state, link_layer=self.link_layer, interfaces=("eth0",)),)
        return Rdma((Adapter("mlx5_0", ports=ports), Adapter("mlx5_9", virtual_function=True, ports=ports)))

    async def _run(self, program, arguments, *_):
        self.asked.append((self.clock.monotonic(), program, *arguments))
        if isinstance(self.instead, Exception):
            raise self.instead
        answer = NODE_INFO if "nodeinfo" in arguments else b"Node Description:.......leaf-3\n"
        return self.instead or ProgramResult(0, answer, [])

    async def after(self, seconds):
        """The answers then, or why there are none, read every ten seconds on the way."""
        for step in [10] * int(seconds / 10) or [0]:
            self.clock.advance(step)
            with contextlib.suppress(NotPresentError):
                await self.collector.read()
            await asyncio.sleep(0)
        try:
            return (await self.collector.read()).ports
        except NotPresentError as reason:
            return str(reason)


async def test_it_asks_seldom_and_again_when_the_link_comes_up():
    bench = Bench()
    assert await bench.after(0) == await bench.after(REFRESH - 10) == {"mlx5_0/1": LEAF}
    assert bench.asked == [
        (0, "smpquery", "--Ca", "mlx5_0", "--Port", "1", "--Direct", attribute, "0,1")
        for attribute in ("nodeinfo", "nodedesc")
    ]
    await bench.after(10)
    assert len(bench.asked) == 4
    bench.state = PORT_DOWN
    assert (await bench.after(3 * REFRESH), len(bench.asked)) == ({"mlx5_0/1": LEAF}, 4)
    bench.state = PORT_ACTIVE
    await bench.after(10)
    assert len(bench.asked) == 6


@pytest.mark.parametrize(
    ("link_layer", "refusal", "reason"),
    [
        ("InfiniBand", NotPresentError("smpquery is not installed"), "smpquery is not installed"),
        (
            "InfiniBand",
            ProgramResult(255, b"", ["mad_rpc_open_port: can't open UMAD port (mlx5_0:1)"]),
            "needs root",
        ),
        ("Ethernet", ProgramResult(1, b"", ["unable to connect to socket"]), "cannot reach lldpd"),
    ],
)
async def test_without_the_means_it_is_absent_and_does_not_keep_trying(link_layer, refusal, reason):
    bench = Bench(link_layer)
    bench.instead = refusal
    assert reason in await bench.after(REFRESH)
    assert len(bench.asked) == 1


async def test_lldp_is_asked_again_until_the_switch_has_spoken():
    bench = Bench("Ethernet")
    bench.instead = ProgramResult(0, lldp(), [])
    assert await bench.after(30) == "LLDP names no one switch on mlx5_0/1"
    bench.instead = ProgramResult(0, lldp({"eth0": peer("1")}), [])
    assert await bench.after(10) == {"mlx5_0/1": Neighbour("1", None, "swp1")}


async def test_an_answer_outlasts_a_lost_query_but_not_a_switch_that_stays_mute():
    bench = Bench()
    await bench.after(0)
    bench.instead = ProgramResult(255, b"", ["iberror: failed: node info query failed"])
    assert await bench.after(REFRESH + 60) == {"mlx5_0/1": LEAF}
    assert await bench.after(600) == "the switch on mlx5_0/1 does not answer smpquery"
