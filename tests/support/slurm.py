"""A real slurmctld whose nodes are made up: it places jobs and drains nodes, and nothing ever runs.

slurmctld binds whatever the machine's name resolves to, so it gets a network and a name of its own. That
also keeps its ports out of everybody's way. Clients reach it through the wrappers in `Slurm.bin`.
A newer Slurm, from one of `SUITES`, also gets that Debian suite's /usr in place of the machine's.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from ClusterShell.NodeSet import NodeSet

from railwatch.agent.cluster.schedulers.action_log import ActionLog
from railwatch.agent.cluster.schedulers.slurm.commands import SlurmNode
from railwatch.agent.cluster.schedulers.slurm.topology import TopologyFile
from railwatch.agent.cluster.schedulers.translator import Translator
from railwatch.agent.settings.schedulers import SchedulerSettings

from . import needs
from .agents import simulated_agent, started
from .waiting import until

CLIENTS = ("salloc", "sbatch", "scancel", "scontrol", "sinfo", "squeue", "srun")
SUITES = ("trixie", "sid")  # Slurm 24.11, and 26.05 or later
EXAMPLE = needs.REPOSITORY / "deploy/slurm"
EXAMPLE_LINES = (
    (EXAMPLE / "slurm.conf").read_text().replace("Interval=300", "Interval=3").replace(",CYCLE", "")
)
# What slurmctld always says on a first start with no MPI and no saved state.
_HARMLESS = re.compile(
    r"mpi/pmix|Could not open \w+ state file|Trying backup state save file|High latency for"
)
# Without a second address on the loopback device, getaddrinfo finds no IPv4 address at all.
_ISOLATE = """set -e; hostname localhost; "$1" link set lo up; "$1" addr add 127.0.0.2/8 dev lo
[ -z "$3" ] || mount --bind "$3" /usr; exec "$2" -Di"""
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
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
{nodes}
PartitionName=all Nodes=ALL Default=YES State=UP
"""
# A node in state UNKNOWN waits for a slurmd, and can be given to no job.
_NODE = "NodeName={} NodeAddr=127.0.0.1 Port={} Sockets=2 CoresPerSocket=4 {} State=IDLE"


class Slurm:
    def __init__(self, topology_file, process, suite):
        folder = topology_file.parent
        self.topology_file = topology_file
        self.bin = folder / "bin"
        # For a program under test that runs scontrol or sinfo by name.
        self.environment = {"PATH": f"{self.bin}{os.pathsep}{os.environ['PATH']}"}
        self._folder = folder
        self._process = process
        self.bin.mkdir()
        enter = [needs.program("nsenter"), f"--target={process.pid}", "--net", "--uts"]
        enter += ["--mount", "--wd=."] if suite else []
        for name in (*CLIENTS, "slurmd"):
            program = f"/usr/bin/{name}" if suite else needs.program(name)
            command = shlex.join(["env", f"SLURM_CONF={folder / 'slurm.conf'}", *enter, program])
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

    def job_state(self, job):
        return self.run("squeue", "--noheader", "--states=all", f"--jobs={job}", "--format=%T").strip()

    def _answers(self):
        assert self._process.poll() is None, f"slurmctld exited:\n{self.log()}"
        return "Running as primary controller" in self.log()


def _usr_of(suite):
    if not (usr := needs.RIGS / suite / "usr").is_dir():
        pytest.skip(f"Slurm from Debian {suite} is not unpacked; .ci/run does that")
    return usr


@contextmanager
def slurmctld(folder, hosts, topology, gpus=8, edit=lambda configuration: configuration, suite=None):
    """`topology` is the text of topology.conf, or of topology.yaml. Slurm numbers the hosts in the order of
    their names. Those named cpu* have no GPU."""
    needs.root("to give slurmctld a network of its own")
    command = [needs.program("unshare"), "--net", "--uts", "--mount", "sh", "-c", _ISOLATE, "sh"]
    command += [needs.program("ip")]
    command += [folder / "slurmctld", _usr_of(suite)] if suite else [needs.program("slurmctld"), ""]
    (folder / "state").mkdir(parents=True)
    (folder / "slurmctld").symlink_to("/usr/sbin/slurmctld-wlm")  # it looks at its own name
    nodes = "\n".join(
        _NODE.format(host, port, "" if host.startswith("cpu") else f"Gres=gpu:{gpus}")
        for port, host in enumerate(hosts, 10_000)
    )
    configuration = _CONFIGURATION.format(folder=folder, nodes=nodes)
    if "BlockName=" in topology:
        configuration = configuration.replace("topology/tree", "topology/block")
    (folder / "slurm.conf").write_text(edit(configuration))
    topology_file = folder / ("topology.yaml" if "topology:" in topology else "topology.conf")
    topology_file.write_text(topology)
    environment = os.environ | {"SLURM_CONF": str(folder / "slurm.conf")}
    with started(command, folder / "slurmctld.log", stdin=subprocess.DEVNULL, env=environment) as process:
        slurm = Slurm(topology_file, process, suite)
        until(slurm._answers)
        slurm.run("sinfo")
        yield slurm


def install_check(folder):
    """deploy/slurm's script. Each node's /etc/railwatch is the folder of its name."""
    script = (EXAMPLE / "railwatch-check").read_text()
    script = script.replace("/usr/local/bin", f"{folder}/bin:{Path(sys.executable).parent}")
    script = script.replace("/etc/railwatch", f"{folder}/$SLURMD_NODENAME")
    script = script.replace("/run/", f"{folder}/$SLURMD_NODENAME/")
    (folder / "railwatch-check").write_text(
        script.replace("logger --tag railwatch-verify", f"cat >> {folder}/syslog")
    )
    (folder / "railwatch-check").chmod(0o755)


@contextmanager
def running_nodes(folder, hosts, lines="", edit=lambda configuration: configuration):
    """A slurmctld with a real slurmd for each host, so that jobs run. `lines` are added to slurm.conf."""

    def configure(text):
        text = re.sub(r"(?m)^(TopologyPlugin|GresTypes)=.*\n", "", edit(text).replace(" Gres=gpu:8", ""))
        text += "SlurmdParameters=config_overrides\nMessageTimeout=60\nBatchStartTimeout=120\n"
        added = lines if "SchedulerParameters=" in lines else f"{lines}SchedulerParameters=\n"
        added = added.replace(
            "SchedulerParameters=", "SchedulerParameters=sched_interval=1,batch_sched_delay=0,"
        )
        text += f"SlurmdSpoolDir={spool}/%n\n"
        return text + added.replace("/usr/local/sbin", str(folder))

    folder.mkdir(exist_ok=True)
    install_check(folder)
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # v2 would call the machine's systemd
    with ExitStack() as stack:
        # Each step has a socket in there, whose whole path must fit in 108 bytes.
        spool = stack.enter_context(tempfile.TemporaryDirectory(prefix="spool-", ignore_cleanup_errors=True))
        tree = f"SwitchName=all Nodes={','.join(hosts)}\n"
        slurm = stack.enter_context(slurmctld(folder, hosts, tree, edit=configure))
        for host in hosts:
            stack.enter_context(started([slurm.bin / "slurmd", "-D", "-N", host], folder / f"{host}.log"))
        until(lambda: slurm.run("scontrol", "show", "node").count("Version=") == len(hosts))  # registered
        yield slurm


@contextmanager
def agent_of(folder, host, machine, *flags, **options):
    """An agent that judges without delay, and that the script on the node of this name finds."""
    flags += ("--interval=500ms", "--threshold=settle=0s", "--threshold=training=0s")
    with simulated_agent(folder / host, machine, *flags, hostname=host, **options) as agent:
        (folder / host / "agent.yaml").write_text(f"state_dir: {agent.state_dir}\n")
        yield agent


async def keep(path, view, names, form=None, version="24.11.5", reconfigure=None):
    """One round of a service that has just started, with no Slurm. Returns what it leaves undone."""

    async def config():
        return {"SLURM_VERSION": version}

    slurm = SimpleNamespace(config=config, reconfigure=reconfigure)
    nodes = {name: SlurmNode(name, name, frozenset(), not name.startswith("cpu"), "") for name in names}
    translator, action_log = Translator(view), ActionLog("slurm", ["topology"], ())
    settings = SchedulerSettings(
        slurm_topology=path, slurm_topology_format=form, slurm_reconfigure=bool(reconfigure)
    )
    file = TopologyFile(path, view, slurm, translator, settings, action_log)
    await file.read_back(translator.pair(nodes))
    return await file.update(nodes, translator.pair(nodes))
