"""A real slurmctld whose nodes are made up: it places jobs and drains nodes, and nothing ever runs.

slurmctld binds whatever the machine's name resolves to, so it gets a network and a name of its own. That
also keeps its ports out of everybody's way. Clients reach it through the wrappers in `Slurm.bin`.
"""

import os
import re
import shlex
import subprocess
from contextlib import contextmanager

from ClusterShell.NodeSet import NodeSet

from . import needs
from .waiting import until

CLIENTS = ("salloc", "sbatch", "scancel", "scontrol", "sinfo", "squeue")
# What slurmctld always says on a first start with no MPI and no saved state.
_HARMLESS = re.compile(
    r"mpi/pmix|Could not open \w+ state file|Trying backup state save file|High latency for"
)
# Without a second address on the loopback device, getaddrinfo finds no IPv4 address at all.
_ISOLATE = 'set -e; hostname localhost; "$1" link set lo up; "$1" addr add 127.0.0.2/8 dev lo; exec "$2" -Dci'
_CONFIGURATION = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=6817
SlurmdPort=6818
SlurmUser=root
AuthType=auth/none
CredType=cred/none
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
MailProg=/bin/true
ProctrackType=proctrack/pgid
SlurmdTimeout=0
SelectType=select/cons_tres
TopologyPlugin=topology/tree
GresTypes=gpu
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
{nodes}
PartitionName=all Nodes=ALL Default=YES State=UP
"""
# A node in state UNKNOWN waits for a slurmd, and can be given to no job.
_NODE = "NodeName={} NodeAddr=127.0.0.1 Port={} Sockets=2 CoresPerSocket=4 Gres=gpu:{} State=IDLE"


class Slurm:
    def __init__(self, folder, process):
        self.topology_file = folder / "topology.conf"
        self.bin = folder / "bin"
        # For a program under test that runs scontrol or sinfo by name.
        self.environment = {"PATH": f"{self.bin}{os.pathsep}{os.environ['PATH']}"}
        self._folder = folder
        self._process = process
        self.bin.mkdir()
        enter = [needs.program("nsenter"), f"--target={process.pid}", "--net", "--uts"]
        for name in (*CLIENTS, "slurmd"):
            command = shlex.join(["env", f"SLURM_CONF={folder / 'slurm.conf'}", *enter, needs.program(name)])
            (self.bin / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            (self.bin / name).chmod(0o755)

    def run(self, client, *arguments):
        """The client's standard output and error together. It must succeed."""
        done = subprocess.run(
            [self.bin / client, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=60,
            cwd=self._folder,
            check=False,
        )
        assert done.returncode == 0, f"{client}: {done.stdout}\n{self.log()}"
        return done.stdout

    def log(self):
        return (self._folder / "slurmctld.log").read_text()

    def errors(self):
        """slurmctld only logs most mistakes in a topology, and keeps running."""
        lines = [line for line in self.log().splitlines() if re.search("error|fatal|warning", line, re.I)]
        return [line for line in lines if not _HARMLESS.search(line)]

    def would_pick(self, nodes, *options):
        """The hosts that a job of whole nodes would get now."""
        said = self.run("sbatch", "--test-only", "--exclusive", f"--nodes={nodes}", *options, "--wrap=true")
        return list(NodeSet(re.search(r"on nodes (\S+)", said)[1]))

    def allocate(self, nodes, *options):
        """Hold whole nodes, and return them. With no slurmd to end the job, they are held for good."""
        said = self.run("salloc", "--no-shell", "--immediate=10", "--exclusive", f"--nodes={nodes}", *options)
        job = re.search(r"Granted job allocation (\d+)", said)[1]
        return list(NodeSet(self.run("squeue", "--noheader", f"--jobs={job}", "--format=%N").strip()))

    def drain(self, hosts, reason):
        self.run("scontrol", "update", f"NodeName={','.join(hosts)}", "State=DRAIN", f"Reason={reason}")

    def drained(self):
        """The reason of each host that is drained or draining."""
        lines = self.run("sinfo", "--noheader", "--Node", "--states=drain", "--format=%N %E").splitlines()
        return dict(line.split(" ", 1) for line in lines)

    def _answers(self):
        assert self._process.poll() is None, f"slurmctld exited:\n{self.log()}"
        return "Running as primary controller" in self.log()


@contextmanager
def slurmctld(folder, hosts, topology, gpus=8, edit=lambda configuration: configuration):
    """`topology` is the text of topology.conf. Slurm numbers the hosts in the order of their names."""
    needs.root("to give slurmctld a network of its own")
    command = [needs.program("unshare"), "--net", "--uts", "sh", "-c", _ISOLATE, "sh"]
    command += [needs.program("ip"), needs.program("slurmctld")]
    for name in ("state", "spool"):
        (folder / name).mkdir(parents=True)
    nodes = "\n".join(_NODE.format(host, port, gpus) for port, host in enumerate(hosts, 10_000))
    (folder / "slurm.conf").write_text(edit(_CONFIGURATION.format(folder=folder, nodes=nodes)))
    (folder / "topology.conf").write_text(topology)
    with (folder / "slurmctld.log").open("w") as log:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=os.environ | {"SLURM_CONF": str(folder / "slurm.conf")},
        )
    try:
        slurm = Slurm(folder, process)
        until(slurm._answers)
        slurm.run("sinfo")
        yield slurm
    finally:
        process.terminate()
        try:
            process.wait(timeout=10)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
