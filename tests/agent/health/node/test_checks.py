"""Every check is raised by a simulated fault, under the real collectors, and clears again."""

from typing import NamedTuple

import pytest

from railwatch.agent.health.engine.check import Effect
from railwatch.agent.health.node.checks import CHECKS
from railwatch.agent.simulator.faults import ANY_XID, FAULTS
from railwatch.agent.topology.graph import State
from support.nodes import stepped_node

HOUR, DAY = 3600, 86400
CABLE, SWITCH = "cable:mlx5_0/1", "switch-0000:5c:00.0"
SHORT_HANG = {"collector_timeout": "2s", "hang_timeout": "3s"}  # a hang is timed in real seconds


class Case(NamedTuple):
    fault: str
    component: str
    steps: tuple = (10,)  # until it is raised; none for a fault that is there before the agent starts
    cure: str = "heal"
    quiet: float = 10  # from the cure until it has cleared
    part: str | None = None  # what it lowers, where that is not its component
    machine: str = "dgx-h100"
    flags: dict = {}
    beside: tuple = ()


CASES = {
    "driver_not_loaded": Case("driver-unloaded", "node", (10, 10), part="gpu0"),
    "driver_mismatch": Case("driver-mismatch", "node", cure="reboot", part="gpu0"),
    "driver_hung": Case("driver-hang", "node", part="gpu0", flags=SHORT_HANG),
    "gpu_lost": Case("gpu-lost:gpu3", "gpu3", cure="reboot"),
    "gpu_hung": Case("gpu-hang:gpu3", "gpu3", flags=SHORT_HANG),
    "gpu_missing": Case("gpu-missing:gpu3", "node", (), cure="heal and reboot"),
    "gpu_ecc_uncorrectable": Case("ecc-uncorrectable:gpu3", "gpu3", cure="reset"),
    "gpu_remap_failed": Case("remap-failed:gpu3", "gpu3", cure="replace"),
    "gpu_sram_threshold": Case("sram-threshold:gpu3", "gpu3", cure="replace"),
    "gpu_xid_critical": Case("xid-62:gpu3", "gpu3", cure="reset"),
    "gpu_recovery_needed": Case("recovery-action:gpu3", "gpu3", (10, 10), cure="reset"),
    "gpu_remap_pending": Case("remap-pending:gpu3", "gpu3", cure="reset"),
    "gpu_xid_warning": Case("xid-92:gpu3", "gpu3", quiet=DAY),
    "gpu_thermal_slowdown": Case("thermal-slowdown:gpu3", "gpu3", (10, 30), quiet=600),
    "gpu_power_brake": Case("power-brake:gpu3", "gpu3", (10, 30), quiet=600),
    "gpu_hw_slowdown": Case("hw-slowdown:gpu3", "gpu3", (10, 30, 30), quiet=600),
    "gpu_thermal_capped": Case("thermal-capped:gpu3", "gpu3", (100, 100), quiet=600),
    "gpu_hot": Case("gpu-hot:gpu3", "gpu3", (60, 150, 150), quiet=600),
    "gpu_slow": Case("gpu-slow:gpu3", "gpu3", (60, 150, 150), quiet=600),
    "nvswitch_down": Case("nvswitch-down:nvswitch1", "nvswitch1"),
    "nvswitch_sxid_critical": Case("sxid-fatal:nvswitch1", "nvswitch1", (10, 10), cure="reboot"),
    "nvswitch_sxid_warning": Case("sxid-thermal:nvswitch1", "nvswitch1", (10, 10), quiet=DAY),
    "nvlink_down": Case("nvlink-down:gpu3", "gpu3", cure="reset", part="nvlink:gpu3-nvswitch1"),
    "nvlink_errors": Case("nvlink-errors:gpu3", "nvlink:gpu3-nvswitch1", (60,), quiet=600),
    "fabric_not_ready": Case("fabric-not-ready:gpu3", "gpu3", (10, 120)),
    "fabric_unhealthy": Case("fabric-route-unhealthy:gpu3", "gpu3", (10, 10), machine="gb200"),
    "fabric_degraded": Case("fabric-degraded:gpu3", "gpu3", (10, 10), machine="gb200"),
    "pcie_link_degraded": Case("pcie-uplink-narrow:gpu3", f"pcie:{SWITCH}"),
    "pcie_errors": Case("pcie-replays:gpu3", "pcie:gpu3", quiet=600),
    "pcie_fatal_error": Case("pcie-aer-fatal:mlx5_0", "pcie:mlx5_0", cure="accept"),
    "pcie_acs_redirect": Case("pcie-acs:gpu3", "node", (), cure="accept", part="pcie:gpu3"),
    "adapter_missing": Case("ib-missing:mlx5_0", "mlx5_0"),
    "adapter_failed": Case("ib-firmware-dead:mlx5_0", "mlx5_0", (10, 120)),
    "adapter_error": Case("ib-module-error:mlx5_0", "mlx5_0", quiet=DAY),
    "port_down": Case("ib-down:mlx5_0", CABLE, quiet=120),
    "port_slow": Case("ib-slow:mlx5_0", CABLE),
    "secondary_port_fault": Case("ib-down:mlx5_2", "cable:mlx5_2/1", quiet=120),
    "port_count_low": Case("ib-missing:mlx5_0", "node", (), flags={"expect_ports": "11"}),
    "port_flapping": Case("ib-flap:mlx5_0", CABLE, (100, 100), quiet=600, beside=("port_down",)),
    "subnet_manager_missing": Case("ib-no-sm:all", "node", (10, 120), part=CABLE),
    "port_errors": Case("ib-errors:mlx5_0", CABLE, quiet=600),
    "port_counter_saturated": Case("ib-saturated:mlx5_0", CABLE, (), cure="reboot"),
    "port_bad_gid": Case("ib-bad-gid:mlx5_0", CABLE, (10, 120), machine="roce-l40s"),
    "port_congested": Case("ib-congested:mlx5_0", CABLE, (150, 150), quiet=600),
    "gpu_spare_rows_low": Case("spare-rows-low:gpu3", "gpu3", cure="replace"),
    "gpu_memory_errors_rising": Case("ecc-correctable:gpu3", "gpu3", (HOUR, HOUR), quiet=DAY),
    "nvlink_errors_rising": Case("nvlink-wear:gpu3", "nvlink:gpu3-nvswitch1", (8 * HOUR,) * 6, quiet=DAY),
    "port_errors_rising": Case("ib-wear:mlx5_0", CABLE, (8 * HOUR,) * 6, quiet=DAY),
    "workload_misaligned": Case("numa-misbound:gpu3", "gpu3", (60, 60)),
    "collector_failing": Case("files-unreadable:infiniband", "node", (10, 60)),
}
TESTED_ELSEWHERE = ("nvswitch_hot", "gpu_inforom_corrupt", "imex_unhealthy")  # in test_dcgm_findings.py


async def cure(node, case):
    if "heal" in case.cure:
        node.simulation.heal(case.fault)
    if "reboot" in case.cure:
        await node.restart(reboot=True)
    elif case.cure == "reset":
        node.simulation.reset_gpu("gpu3")
    elif case.cure == "replace":
        node.simulation.inject("gpu-replaced:gpu3")
        await node.restart()
    elif case.cure == "accept":
        await node.accept()


@pytest.mark.parametrize("name", [name for name in CHECKS if name not in TESTED_ELSEWHERE])
async def test_a_fault_raises_the_check_and_its_cure_clears_it(tmp_path, name):
    case, check = CASES[name], CHECKS[name]
    early = [] if case.steps else [case.fault]
    async with stepped_node(
        tmp_path, case.machine, faults=early, simulation={"load": "busy"}, **case.flags
    ) as node:
        if case.steps:
            if case.flags is SHORT_HANG:
                await node.sample_until(lambda snapshot: not snapshot.readings.gpus.overdue)
            assert node.snapshot.report.status == "ok", node.snapshot.report.blind_spots
            node.simulation.inject(case.fault)
        for seconds in case.steps:
            await node.step(seconds)
        if case.flags is SHORT_HANG:
            await node.sample_until(lambda snapshot: snapshot.readings.gpus.devices[3].state == "hung")
        report, graph = node.snapshot.report, node.snapshot.graph
        assert {(f.check, f.component) for f in report.findings} == {
            (each, case.component) for each in (name, *case.beside)
        }
        parts = graph.vertex | graph.edge
        assert report.findings[0].device in graph.vertex
        assert name in parts[case.component].findings
        lowered = parts[case.part or case.component]
        assert name in lowered.findings
        assert (lowered.state is State.UP) == (check.effect is Effect.NONE)
        if check.effect is Effect.FAILS and lowered.id != "node":
            assert lowered.state.broken

        await cure(node, case)
        if case.flags is SHORT_HANG:
            await node.sample_until(lambda snapshot: len(snapshot.report.blind_spots) == 0)
        if case.quiet > 10:
            assert name in [finding.check for finding in (await node.step(case.quiet / 2)).report.findings]
        snapshot = await node.step(case.quiet)
        assert snapshot.report.findings == ()
        assert not any(part.findings for part in (*snapshot.graph.nodes, *snapshot.graph.edges))


# These take real time, and are in tests/agent/node/test_slow_driver.py.
TIMED = ("gpu-slow-calls", "driver-slow-calls", "gpu-hang-fields", "gpu-hang-gpm")
# The faults that no case above uses: the machine, and the one finding that each gives, if any.
OTHER_FAULTS = {
    "gpu-init-failed": ("roce-l40s", "gpu_lost"),
    "driver-unknown-error": ("roce-l40s", "collector_failing"),
    "xid-storm": ("roce-l40s", "gpu_ecc_uncorrectable"),
    "nvlink-all-down": ("gb200", "nvlink_down"),
    "nvlink-ber": ("gb200", "nvlink_errors"),
    "pcie-narrow": ("roce-l40s", "pcie_link_degraded"),
    "pcie-slow": ("roce-l40s", "pcie_link_degraded"),
    "pcie-aer": ("roce-l40s", "pcie_errors"),
    "ib-low-power": ("roce-l40s", "adapter_error"),
    "gpu-replaced": ("roce-l40s", None),
    "power-capped": ("roce-l40s", None),
    "sync-boost": ("roce-l40s", None),
    "ib-bad-counter": ("roce-l40s", None),
    "virtual-functions": ("roce-l40s", None),
    "gpm-lapse": ("gb200", None),
    "sxid-nonfatal": ("dgx-h100", None),
    "drain-p2p": ("gb200", "fabric_degraded"),
    "nvlink-half-down": ("hgx-b200", "nvlink_down"),
    "fabric-route-recovery": ("gb200", "fabric_degraded"),
    "fabric-access-timeout": ("gb200", "fabric_degraded"),
    "fabric-no-partition": ("gb200", "fabric_unhealthy"),
    "ib-no-device": ("roce-l40s", "adapter_missing"),
    "bond-leg-down": ("roce-bonded", "secondary_port_fault"),
    "ib-set-down": ("roce-l40s", None),
    "ib-in-pod": ("roce-l40s", None),
    "ib-wait-full": ("gb200", None),
    "mig-repartition": ("h100-mig", None),
    "job-hang": ("roce-l40s", None),
    "rank-frozen": ("roce-l40s", None),
    "rank-dead": ("roce-l40s", None),
}


@pytest.mark.parametrize(
    "fault", sorted(FAULTS.keys() - {ANY_XID, *TIMED, *(c.fault.split(":")[0] for c in CASES.values())})
)
async def test_every_other_fault_is_one_finding_or_routine(tmp_path, fault):
    machine, check = OTHER_FAULTS[fault]
    async with stepped_node(tmp_path, machine, simulation={"load": "busy"}) as node:
        node.simulation.inject(fault)
        for seconds in (10, 150):
            await node.step(seconds)
        assert [finding.check for finding in node.snapshot.report.findings] == [check] * bool(check)
        assert check or node.snapshot.report.status == "ok"


def test_consequences_are_checks_and_none_outranks_or_explains_its_cause():
    for check in CHECKS.values():
        for name in (*check.inhibits, *check.inhibits_elsewhere):
            assert check.severity == "critical" or CHECKS[name].severity == "warning"
            assert check.name not in (*CHECKS[name].inhibits, *CHECKS[name].inhibits_elsewhere)
