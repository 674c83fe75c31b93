"""The real `railwatch cluster`, scanning ibsim."""

import itertools

from support.clusters import running_cluster
from support.ibsim import reference_fabric, running_subnet
from support.waiting import until

LEAF = "switch:0002c90400000120"  # leaf-su1-r2
UPLINK = "link:0002c90400000000/17-0002c90500000000/1"
QUICK = [
    *("--scan=auto", "--scan-interval=500ms", "--switch-counters-interval=500ms"),
    *("--threshold=settle=1s", "--threshold=port_recovery=1s"),
]


def test_the_service_finds_a_dead_leaf_and_an_erroring_uplink(tmp_path):
    with (
        running_subnet(tmp_path / "subnet", reference_fabric()) as subnet,
        running_cluster(tmp_path, *QUICK, env={"PATH": subnet.path}) as cluster,
    ):

        def findings():
            return [(each["check"], each["component"]) for each in cluster.json("/v1/findings")["findings"]]

        def labels(metric):
            return [sample.labels for sample in cluster.scrape().samples if sample.name == metric]

        groups = labels("railwatch_node_groups_info")
        assert (len(groups), len({each["leaf"] for each in groups}), findings()) == (32, 2, [])
        until(lambda: len(labels("railwatch_switch_uplink_load_bytes_per_second")) == 2 * 16)

        subnet.unlink("leaf-su1-r2")
        assert until(findings) == [("switch_down", LEAF)]
        assert len(labels("railwatch_switch_stranded_adapter")) == 16
        assert labels("railwatch_node_groups_info") == groups

        subnet.relink("leaf-su1-r2")
        until(lambda: not findings())

        # They keep coming: while the subnet manager reroutes, readings are incomplete and give no baseline.
        def with_more_errors():
            subnet.set_counter("leaf-su0-r0", 17, "PortCounters.SymbolErrorCounter", next(errors))
            return findings()

        errors = itertools.count(20, 20)
        assert until(with_more_errors) == [("uplink_errors", UPLINK)]
        assert "Traceback" not in cluster.log.read_text()


def test_a_restart_does_not_resolve_a_dead_spine(tmp_path):
    def findings(cluster):
        return [(f["check"], f["component"], f["since"]) for f in cluster.json("/v1/findings")["findings"]]

    with running_subnet(tmp_path / "subnet", reference_fabric()) as subnet:
        with running_cluster(tmp_path, *QUICK, env={"PATH": subnet.path}) as cluster:
            subnet.unlink("spine-1")
            before = until(lambda: [each for each in findings(cluster) if each[0] == "switch_down"])
        with running_cluster(tmp_path, *QUICK, env={"PATH": subnet.path}) as cluster:
            assert findings(cluster) == before
            subnet.relink("spine-1")
            until(lambda: not findings(cluster))
