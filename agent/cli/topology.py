from pathlib import Path

import click

from ..placement import dra_claim
from ..settings.node import HealthSettings, MachineSource, Settings
from ..topology.cluster.writers.labels import OBJECT_NAME
from ..topology.node.write import WRITERS, write_topology
from ..topology.node.writers import path
from .options import with_settings
from .snapshots import current_snapshot, saved_graph
from .terminal import echo_json, wants_colour


@click.command("topology")
@click.option(
    "--format", "output", type=click.Choice([*WRITERS, "dra-claim"]), default="tree", show_default=True
)
@click.option(
    "--from",
    "saved",
    type=Path,
    metavar="FILE",
    help="Read railwatch JSON, NCCL XML, hwloc XML or `nvidia-smi topo -m` output; - is standard input.",
)
@click.option(
    "--path",
    "ends",
    nargs=2,
    metavar="A B",
    help="Print only the path between two devices, such as gpu0 mlx5_0.",
)
@click.option(
    "--gpus", type=click.IntRange(1), metavar="N", help="For dra-claim: the number of GPUs.  [default: all]"
)
@click.option(
    "--adapter-class",
    metavar="NAME",
    help="For dra-claim: the DeviceClass of the HCAs, if dranet publishes them.",
)
@with_settings(HealthSettings, MachineSource)
def command(
    settings: Settings,
    output: str,
    saved: Path | None,
    ends: tuple[str, str] | None,
    gpus: int | None,
    adapter_class: str | None,
) -> None:
    """Print this node's devices and the links between them."""
    if ends and output not in ("tree", "json"):
        raise click.UsageError(f"--path cannot be written as {output}; leave --format out, or choose json")
    if output != "dra-claim" and (gpus or adapter_class is not None):
        raise click.UsageError("--gpus and --adapter-class need --format dra-claim")
    if adapter_class is not None and not OBJECT_NAME.fullmatch(adapter_class):
        raise click.UsageError(f"--adapter-class: {adapter_class[:60]!r} is not the name of a DeviceClass")
    graph = saved_graph(saved) if saved else current_snapshot(settings).graph
    if output == "dra-claim":
        click.echo(dra_claim.write(graph, gpus, adapter_class), nl=False)
    elif not ends:
        click.echo(write_topology(graph, output, colour=wants_colour()), nl=False)
    elif output == "json":
        echo_json(path.describe(graph, *ends))
    else:
        click.echo(path.in_words(graph, path.describe(graph, *ends)), nl=False)
