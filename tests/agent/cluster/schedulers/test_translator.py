from msgspec.structs import replace

from railwatch.agent.cluster.schedulers.translator import Translator
from railwatch.agent.health.finding import Severity, Status
from support.clusters import finding, report_of
from support.fleets import Fleet
from support.schedulers import fed_view


async def test_only_a_fresh_and_whole_report_is_evidence():
    fleet = Fleet(6)
    async with fed_view(fleet) as view:
        await view.tell(["gpu001", "gpu002"], finding())
        await view.tell(["gpu003"], finding(severity=Severity.WARNING))
        graph = fleet.graph("gpu004")
        await view.take(graph, replace(report_of(graph), status=Status.UNKNOWN))
        view.silence("gpu002")
        view.silence("gpu005")
        translator = Translator(view)
        health = translator.health(translator.pair([f"{name}.org" for name in (*fleet.names, "other")]))
    assert (list(health.faults), health.healthy) == (["gpu001.org"], {"gpu000.org", "gpu003.org"})


async def test_a_node_that_offers_no_gpus_counts_if_its_agent_knows_of_some():
    fleet = Fleet(3)
    async with fed_view(fleet) as view:
        for name, findings in (
            ("gpu001", [finding("driver_not_loaded")]),
            ("gpu002", [finding("port_down")]),
        ):
            bare = replace(fleet.graph(name), nodes=fleet.graph(name).nodes[:1], edges=())
            await view.take(bare, report_of(bare, *findings))
        translator, offers = Translator(view), dict.fromkeys([*fleet.names, "cpu"], False) | {"new": True}
        assert translator.gpu_nodes(offers, translator.pair(offers)) == {"gpu000", "gpu001", "new"}
