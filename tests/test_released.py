"""What a release has offered stays: `released.txt` lists it. Run this file as a script to add what is new."""

import dataclasses
import itertools
import re
import runpy
import tempfile
from pathlib import Path

import click

from railwatch.agent.cli.main import railwatch
from railwatch.agent.health.cluster.checks import FABRIC_CHECKS
from railwatch.agent.health.node.checks import CHECKS
from railwatch.agent.health.thresholds import Thresholds
from support.agents import simulated_agent
from support.clusters import running_cluster
from support.needs import REPOSITORY

RELEASED = Path(__file__).with_name("released.txt")


def flags(command, words):
    yield from (f"{words} {flag}" for each in command.params for flag in each.opts if flag.startswith("-"))
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from flags(command.get_command(context, name), f"{words} {name}")


def metrics():
    sections = runpy.run_path(str(REPOSITORY / "tools/reference.py"))["metric_sections"]()
    for each in itertools.chain(*sections.values()):
        yield f"{each.kind} {each.name}{{{','.join(each.labels)}}}"


def rules():
    for file in (REPOSITORY / "alerts/rules").iterdir():
        yield from map(" ".join, re.findall(r"- (alert|record): (\S+)", file.read_text()))


def routes(folder):
    with (
        simulated_agent(folder / "agent") as agent,
        running_cluster(folder, f"--agents={agent.address}") as cluster,
    ):
        for name, service in {"agent": agent, "cluster": cluster}.items():
            for path, methods in service.json("/openapi.json")["paths"].items():
                yield from (f"route {name} {method.upper()} {path}" for method in methods)


def offered(folder):
    return {
        *flags(railwatch, "railwatch"),
        *metrics(),
        *rules(),
        *routes(folder),
        *(f"check {name}" for name in (*CHECKS, *FABRIC_CHECKS)),
        *(f"threshold {field.name}" for field in dataclasses.fields(Thresholds) if field.metadata),
    }


def has_only_gained_labels(released, names):
    """An info series is joined on chosen labels, so a further one breaks no query."""
    metric, _, labels = released.removesuffix("}").partition("_info{")
    now = (name.removesuffix("}").partition("_info{") for name in names)
    return any(other == metric and set(labels.split(",")) < set(more.split(",")) for other, _, more in now)


def test_every_released_flag_metric_rule_route_check_and_threshold_is_still_there(tmp_path):
    names = offered(tmp_path)
    missing = set(RELEASED.read_text().splitlines()) - names
    assert sorted(name for name in missing if not has_only_gained_labels(name, names)) == []


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        names = offered(Path(scratch)).union(RELEASED.read_text().splitlines())
    RELEASED.write_text("".join(f"{name}\n" for name in sorted(names)))
