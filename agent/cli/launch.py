"""A placement as launchers read it: shell variables, and a list of hosts by rank."""

import re
import shlex
from collections.abc import Callable, Iterator

from ...collectors.common.errors import InputError
from ..placement.cluster.document import FleetPlacement
from ..placement.document import HostPlacement, Placement

# In a hostfile, Slurm and MPI give a meaning to spaces and to `,[*#:=`.
_HOST_NAME = re.compile(r"\w[\w.-]*", re.ASCII)


def env(placement: Placement) -> Iterator[str]:
    """POSIX shell. A fleet's is one file for all the job's hosts, and fails on any other."""
    if not isinstance(placement, FleetPlacement):
        yield from _exports(placement.hosts[0])
        return
    yield 'case "${SLURMD_NODENAME:-$(uname -n)}" in'
    short = [_name(host).partition(".")[0] for host in placement.hosts]
    for host, own in zip(placement.hosts, short, strict=True):
        # The agent, the kernel and Slurm may disagree on whether a name has its domain.
        yield f"{own} | {own}.*)" if short.count(own) == 1 else f"{_name(host)})"
        yield from (f"  {line}" for line in _exports(host))
        yield "  ;;"
    yield """*) echo "railwatch: $(uname -n) is not one of this job's hosts" >&2; false ;;"""
    yield "esac"


def hostfile(placement: Placement) -> Iterator[str]:
    """A line for each GPU, which is the one form that srun, Open MPI and MPICH all read."""
    for host in placement.hosts:
        yield from [_name(host)] * len(host.gpus)


FORMATS: dict[str, Callable[[Placement], Iterator[str]]] = {"env": env, "hostfile": hostfile}


def _exports(host: HostPlacement) -> Iterator[str]:
    uuids = host.mig_uuids or host.gpu_uuids
    variables = {
        # CUDA numbers GPUs fastest first, and the driver by PCI address.
        "CUDA_DEVICE_ORDER": "" if uuids else "PCI_BUS_ID",
        "CUDA_VISIBLE_DEVICES": ",".join(uuids or map(str, host.gpus)),
        # Without the "=", NCCL takes each name as a prefix, and mlx5_1 would select mlx5_10 too.
        "NCCL_IB_HCA": "=" + ",".join(host.nics) if host.nics else "",
        "JOB_CPUS": host.cpus,
        "JOB_NUMA_NODES": ",".join(map(str, host.numa_nodes)),
    }
    for name, value in variables.items():
        if value:
            quoted = shlex.quote(value)
            # zsh expands a word that begins with "=".
            yield f"export {name}='{quoted}'" if quoted.startswith("=") else f"export {name}={quoted}"


def _name(host: HostPlacement) -> str:
    if not _HOST_NAME.fullmatch(name := host.node or host.host):
        raise InputError(f"{name!r} is not a host name that a launcher can read")
    return name
