"""The commands that confirm the fabric's findings, under the real infiniband-diags."""

import os
import subprocess

from msgspec.structs import replace

from railwatch.agent.health.cluster.checks import FABRIC_CHECKS
from railwatch.agent.health.cluster.names import with_part
from railwatch.agent.topology.cluster.read import read_scan
from railwatch.agent.topology.cluster.tracker import FabricTracker
from support.clusters import finding
from support.ibsim import reference_fabric, running_subnet


def test_each_command_reaches_the_part_that_its_finding_names(tmp_path):
    with running_subnet(tmp_path, reference_fabric(4, 2, per_leaf=4, spines=2)) as subnet:
        tracker = FabricTracker()
        tracker.update_scan("scan", read_scan(subnet.tool("ibnetdiscover").encode(), "scan"))
        fabric = tracker.fabric()
        link, cable = next(iter(fabric.links.values())), fabric.hosts["gpu002"].cables[0]
        leaf, spine = fabric.switches[link.source], fabric.switches[link.target]
        subnet.set_counter(spine.name, int(link.target_port), "PortCounters.SymbolErrorCounter", 4711)

        def output(check, component):
            found = with_part(replace(finding(check), component=component), FABRIC_CHECKS[check], fabric, {})
            env = os.environ | {"PATH": subnet.path}
            return subprocess.check_output(["sh", "-c", found.confirm], env=env, text=True, timeout=120)

        assert leaf.name in output("switch_down", leaf.id)
        assert f"Lid {leaf.lid} port {link.source_port}\n" in output("uplink_slow", link.id)
        assert f"port {cable.target_port}\n" in output("cable_slow", cable.id)
        assert "4711" in output("uplink_errors", link.id)
        assert "PortXmitWait" in output("switch_congested", leaf.id)
