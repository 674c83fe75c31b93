"""The gres.conf that we write, as real slurmd understands it."""

import os
import re
import subprocess

import pytest

from railwatch.agent.topology.graph import NumaVertex
from railwatch.agent.topology.node.write import write_topology
from support import needs
from support.topologies import shared_graph, simulated_graph


def slurmd_reads(text, cores, folder):
    """What `slurmd -G` prints. It opens no socket, and exits 0 even after an error."""
    (folder / "dev").mkdir()
    for device in re.findall(r"File=/(\S+)", text):
        (folder / device).symlink_to("/dev/null")
    (folder / "gres.conf").write_text(text.replace("File=", f"File={folder}"))
    gres = re.search(r"Gres=\S+", text)[0]
    settings = [
        "ClusterName=test",
        "SlurmctldHost=localhost(127.0.0.1)",
        "AuthType=auth/none",
        "CredType=cred/none",
        "ProctrackType=proctrack/pgid",
        "SelectType=select/cons_tres",
        "SlurmdParameters=config_overrides",
        f"SlurmdSpoolDir={folder}",
        "GresTypes=gpu",
        f"NodeName=gpu000 NodeAddr=127.0.0.1 Sockets=2 CoresPerSocket={cores // 2} ThreadsPerCore=1 {gres}",
    ]
    (folder / "slurm.conf").write_text("\n".join(settings) + "\n")
    result = subprocess.run(
        [needs.program("slurmd"), "-G", "-N", "gpu000"],
        env={**os.environ, "SLURM_CONF": str(folder / "slurm.conf")},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=True,
    )
    return result.stdout


@pytest.mark.parametrize(
    ("machine", "count", "first"),
    [
        ("dgx-h100", 8, ("h100", "0-55", "-1,18,18,18,18,18,18,18")),
        ("dgx-a100", 8, ("a100", "0-63", "-1,12,12,12,12,12,12,12")),
        ("gb200", 4, ("gb200", "0-71", "-1,18,18,18")),
        ("pcie-bridged", 8, ("a100", "0-31", "-1,0,12,0,0,0,0,0")),
        ("roce-l40s", 4, ("l40s", "0-31", "-1,0,0,0")),
        ("h100-mig", 4, ("h100", "56-111", "-1,18,18,18")),
    ],
)
def test_slurmd_accepts_a_simulated_machine(machine, count, first, tmp_path):
    graph = simulated_graph(machine)
    cores = sum(len(numa.cores) for numa in graph.all(NumaVertex))
    output = slurmd_reads(write_topology(graph, "slurm-gres"), cores, tmp_path)
    assert "error" not in output
    gpus = re.findall(r"Name=gpu Type=(\S+) .*Cores=(\S+) .*Links=(\S+)", output)
    assert len(gpus) == count
    assert first in gpus


@pytest.mark.parametrize("name", ["hwloc-cts1-pascal.xml", "hwloc-dgx2-16xv100.xml", "topo-m-dgx1-v100.txt"])
def test_slurmd_accepts_a_saved_machine(name, tmp_path):
    graph = shared_graph(name)
    output = slurmd_reads(write_topology(graph, "slurm-gres"), 36, tmp_path)
    assert "error" not in output
    assert output.count("Name=gpu") == len(graph.gpus)


def test_slurmd_does_report_bad_links(tmp_path):
    text = write_topology(simulated_graph("roce-l40s"), "slurm-gres").replace("Links=-1", "Links=x")
    assert "error" in slurmd_reads(text, 64, tmp_path)
