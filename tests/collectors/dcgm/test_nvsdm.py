"""An engine that reads its switches through NVSDM samples none while a field that it lacks is watched."""

import pytest

from railwatch.collectors.dcgm import fields
from railwatch.collectors.readings.dcgm import EntityKind
from support.dcgm_devices import a100, nvswitches
from support.dcgm_engine import SWITCH

ADDRESSES = ["0000:c4:00.0", "0000:c5:00.0"]
OF_SWITCHES = [
    f.id for f in fields.by_id().values() if f.level in (EntityKind.SWITCH, EntityKind.SWITCH_LINK)
]


@pytest.fixture
def start(start_dcgm):
    def start(version="4.6.0"):
        engine = start_dcgm(version)
        engine.gpus = [a100(0), a100(1)]
        engine.switches, engine.backend = nvswitches(engine.gpus, ADDRESSES), "NVSDM"
        return engine

    return start


@pytest.mark.parametrize(
    ("version", "errors"), [("4.6.0", {"replay": 0, "recovery": 0}), ("4.4.2", {}), ("4.2.3", {})]
)
@pytest.mark.parametrize("named", [(), OF_SWITCHES], ids=["by default", "every field named"])
async def test_switches_stay_fresh(start, collect, version, errors, named):
    engine = start(version)
    collector = collect(engine.command(), extra_fields=named)
    await collector.read()
    reading = await collector.read()
    assert engine.unreadable_switch_fields() == set()
    assert [(switch.temperature, switch.errors) for switch in reading.switches] == [(41, errors)] * 2
    assert reading.incidents == ()


async def test_a_named_field_that_is_left_out_is_refused(start, collect):
    reading = await collect(start().command(), extra_fields=[784, 787, 858, 859]).read()
    assert reading.refused == {787: "not supported here", 859: "not supported here"}
    assert {id for each in reading.fields for id in each.values} == {784, 858}


async def test_an_engine_that_names_no_backend_is_taken_for_nvsdm(start, collect):
    engine = start()
    engine.refusals["backend"] = -20
    assert (await collect(engine.command()).read()).switches[0].temperature == 41
    assert engine.unreadable_switch_fields() == set()


async def test_another_clients_watch_still_stops_the_pass(start, collect):
    engine = start()
    collector = collect(engine.command())
    await collector.read()
    engine.clients[0].watches[(SWITCH, 8), 859] = 1_000_000
    assert [switch.temperature for switch in (await collector.read()).switches] == [None, None]
