from pathlib import Path

import click

from ...collectors.common.errors import InputError
from ..topology.cluster.hostlists import expand
from ..topology.cluster.model import Fabric
from ..topology.cluster.read import MAX_BYTES, feed, read_fabric, read_levels
from ..topology.cluster.tracker import FabricTracker
from ..topology.cluster.write import WRITERS, write_fabric
from ..topology.cluster.writers.common import only_hosts
from ..topology.cluster.writers.labels import LabelKeys, label_keys
from .options import client_config_file
from .terminal import echo_error, read_input, wants_colour


@click.command("fabric")
@click.option(
    "--from",
    "files",
    type=Path,
    multiple=True,
    metavar="FILE",
    help="Read ibnetdiscover output, a declared fabric, a Slurm topology or railwatch JSON; "
    "- is standard input. Repeat it to merge several files.",
)
@click.option("--cluster", metavar="URL", help="Read the fabric from the cluster service.")
@client_config_file
@click.option("--format", "output", type=click.Choice(list(WRITERS)), default="summary", show_default=True)
@click.option(
    "--hosts", metavar="LIST", help="Only these hosts, such as gpu[000-127], even if the scan lacks them."
)
@click.option(
    "--names-from",
    type=Path,
    metavar="FILE",
    help="Keep the group names of this earlier Slurm or JSON output.",
)
@click.option(
    "--label",
    "labels",
    multiple=True,
    metavar="LEVEL=KEY",
    help="The node label of a level (fabric, spine, leaf or nvlink), for kueue and node-labels. Repeatable.",
)
def command(
    files: tuple[Path, ...],
    cluster: str | None,
    client_config_file: Path | None,
    output: str,
    hosts: str | None,
    names_from: Path | None,
    labels: tuple[str, ...],
) -> None:
    """Print the switch fabric, or a scheduler's topology for it."""
    if bool(files) == (cluster is not None):
        raise InputError(
            "give either --from FILE or --cluster URL; try `ibnetdiscover | railwatch fabric --from -`"
        )
    if cluster is not None and names_from:
        raise InputError("--names-from needs --from: the cluster service keeps its own names")
    keys = _keys(labels)
    names = _names(hosts)
    fabric = _joined(files, names_from, names) if cluster is None else _served(cluster, client_config_file)
    if names:
        fabric = only_hosts(fabric, {name: name for name in names})
    if not fabric.complete and output not in ("summary", "json", "dot"):
        echo_error("the scan is incomplete, so hosts may be missing")
    click.echo(write_fabric(fabric, output, keys=keys, colour=wants_colour()), nl=False)


def _keys(labels: tuple[str, ...]) -> LabelKeys:
    try:
        return label_keys(label.partition("=")[::2] for label in labels)
    except InputError as error:
        raise InputError(f"--label: {error}") from None


def _joined(files: tuple[Path, ...], names_from: Path | None, hosts: list[str]) -> Fabric:
    tracker = FabricTracker()
    for host in hosts:
        tracker.update_host(host, None)
    for path in files:
        found = read_fabric(*read_input(path, MAX_BYTES))
        if isinstance(found, Fabric) and len(files) == 1 and not names_from:
            return found
        feed(tracker, str(path), found)
    if names_from:
        tracker.remember(read_levels(*read_input(names_from, MAX_BYTES)))
    return tracker.fabric()


def _served(url: str, client_config_file: Path | None) -> Fabric:
    from .remote import Remote

    remote = Remote(url, client_config_file)
    found = read_fabric(remote.get("/v1/topology"), f"{remote.url}/v1/topology")
    if not isinstance(found, Fabric):
        raise InputError(f"{remote.url} is not a railwatch cluster service")
    return found


def _names(listed: str | None) -> list[str]:
    try:
        names = [] if listed is None else expand(listed)
    except ValueError as error:
        raise InputError(f"--hosts: {error}") from None
    if listed is not None and not names:
        raise InputError("--hosts: the list is empty")
    return names
