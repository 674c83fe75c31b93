"""Which tests run on this node, and why the others do not."""

import os
import shlex
import zlib
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ....collectors.common.errors import InputError
from ....collectors.common.text import printable
from ...topology.graph import Graph
from .programs import Output, Programs, ToolError
from .report import ToolReport
from .tools import command, dcgm, nccl, nvbandwidth, perftest

Progress = Callable[[str], None]
Run = Callable[[Progress], Awaitable[ToolReport]]


class Request(NamedTuple):
    tests: Sequence[str] = ()  # with no test and no command, whichever are installed
    commands: Sequence[str] = ()
    dcgm_level: int = 2
    dcgm_address: str | None = None


class Step(NamedTuple):
    name: str
    run: Run


class Plan(NamedTuple):
    steps: list[Step]
    not_tested: list[str]


class _Tool(NamedTuple):
    program: str
    obstacle: str  # why this node cannot take the test, if it cannot
    run: Run


def plan(request: Request, programs: Programs, graph: Graph) -> Plan:
    """A test that was named and cannot run is a step that has no verdict."""
    tools, result = _tools(request, programs, graph), Plan([], [])
    for name in dict.fromkeys(request.tests or ([] if request.commands else tools)):
        tool = tools[name]
        obstacle = tool.obstacle or (
            "" if programs.find(tool.program) else f"{tool.program} is not installed"
        )
        if not obstacle:
            result.steps.append(Step(name, tool.run))
        elif request.tests:
            result.steps.append(Step(name, partial(_cannot_run, obstacle)))
        else:
            result.not_tested.append(f"{name}: {obstacle}")
    for line in request.commands:
        words = _words(line)
        read = partial(command.read, Path(words[0]).name)
        result.steps.append(Step(_name(words), partial(_run_and_read, programs, words, read, graph)))
    # Sound adapters do not vouch for the GPUs.
    loads_gpus = any(step.name != "perftest" for step in result.steps)
    if not (request.tests or loads_gpus or (result.steps and not graph.gpus)):
        missing = "no tool can load this node's GPUs" if graph.gpus else "no tool can load this node"
        result.steps.append(Step("tools", partial(_cannot_run, f"{missing}; see --tools-dir and --command")))
    return result


def _tools(request: Request, programs: Programs, graph: Graph) -> dict[str, _Tool]:
    no_gpu = "" if graph.gpus else "the node has no GPU"
    no_whole_gpu = no_gpu or ("a GPU is in MIG mode" if any(gpu.mig_enabled for gpu in graph.gpus) else "")
    no_pair = no_whole_gpu or ("" if graph.gpus[1:] else "it needs two GPUs")
    no_port = "" if perftest.ends(graph) else "no InfiniBand or RoCE port is up"

    def tool(words: list[str], read: Callable[[Output, Graph], ToolReport], obstacle: str) -> _Tool:
        return _Tool(words[0], obstacle, partial(_run_and_read, programs, words, read, graph))

    return {
        "dcgm": tool(dcgm.command(request.dcgm_level, request.dcgm_address), dcgm.read, no_gpu),
        "nvbandwidth": tool(nvbandwidth.command(graph), nvbandwidth.read, no_whole_gpu),
        "nccl": tool(nccl.command(graph), nccl.read, no_pair),
        "perftest": _Tool("ib_write_bw", no_port, partial(perftest.run, programs, graph)),
    }


async def _run_and_read(
    programs: Programs,
    words: list[str],
    read: Callable[[Output, Graph], ToolReport],
    graph: Graph,
    progress: Progress,
) -> ToolReport:
    progress(shlex.join(words))
    return read(await programs.run(words), graph)


async def _cannot_run(obstacle: str, _: Progress) -> ToolReport:
    raise ToolError(obstacle)


def _name(words: list[str]) -> str:
    """The record is served, and arguments may hold a secret. A checksum keeps each command's past apart."""
    checksum = f"#{zlib.crc32(os.fsencode(shlex.join(words))) & 0xFFFF:04x}" if words[1:] else ""
    return printable(Path(words[0]).name) + checksum


def _words(line: str) -> list[str]:
    try:
        if words := shlex.split(line):
            return words
    except ValueError as error:
        raise InputError(f"--command: {str(error).lower()}") from None
    raise InputError("--command: it is empty")
