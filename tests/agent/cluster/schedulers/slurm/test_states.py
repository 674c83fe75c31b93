import pytest

from railwatch.agent.cluster.schedulers.slurm.commands import parse_nodes
from railwatch.agent.cluster.schedulers.slurm.states import planned_work, unavailable


@pytest.mark.parametrize(
    ("states", "reason", "planned", "word"),
    [
        ("idle+blocked", "none", False, "allocated"),
        ("idle+planned", "none", False, ""),
        ("idle+drain+invalid_reg", "driver upgrade", True, "down"),
        ("idle+drain+invalid_reg", "gres/gpu count reported lower than configured (7 < 8)", False, "down"),
        ("down+drain+not_responding", "new cables : Not responding", True, "down"),
        ("down", "Node unexpectedly rebooted", False, "down"),
        ("idle+drain", "Kill task failed (JobId=7 StepId=0)", False, "drained"),
        ("idle+drain", "NHC: check_nv_smi failed", False, "drained"),
        ("idle+drain", "CRITICAL: gpu_lost: gpu3", False, "drained"),
        ("idle+drain", "Low priority: fan", True, "drained"),
        ("allocated+drain+reboot_requested", "Reboot ASAP", False, "drained"),
        ("down+reboot_issued", "reboot requested : reboot issued", True, "down"),
        ("down+not_responding", "reboot requested : reboot issued : reboot timed out", False, "down"),
        ("idle+cloud+powered_down", "none", True, ""),
        ("down+powered_down", "ResumeTimeout reached", False, "down"),
        ("down+maintenance+reserved", "Not responding", True, "down"),
    ],
)
def test_only_planned_work_is_maintenance(states, reason, planned, word):
    (node,) = parse_nodes(f"a|a|{states}|gpu:8|gpu:(null):0(IDX:N/A)|Unknown|{reason}").values()
    assert (bool(planned_work(node)), unavailable(node)) == (planned, word)
