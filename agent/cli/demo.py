from typing import TYPE_CHECKING

import click

from ..settings import values
from .terminal import start_logging

if TYPE_CHECKING:
    from ..chaos.monitoring import Monitoring


@click.command("demo")
@click.option(
    "--listen",
    type=values.address,
    metavar="HOST:PORT",
    default="127.0.0.1:9451",
    show_default=True,
    help="The loopback address for the web page. Port 0 picks a free port.",
)
@click.option(
    "--monitoring/--no-monitoring",
    default=False,
    help="Also run the Prometheus and Alertmanager on PATH, with railwatch's alert rules.",
)
def command(listen: values.Address, monitoring: bool) -> None:
    """Run 16 simulated nodes, with a web page to inject faults."""
    from ..chaos import demo
    from ..chaos.interrupts import run_until_interrupted

    start_logging("warning", timestamps=True)
    click.echo("Starting 16 simulated nodes...", err=True)
    run_until_interrupted(demo.run(listen, monitoring, _announce))


def _announce(page: str, urls: "Monitoring | None") -> None:
    if urls:
        click.echo(f"Prometheus:   {urls.prometheus}/alerts\nAlertmanager: {urls.alertmanager}/")
    click.echo(f"The demo is listening on {page} (simulated). Press Ctrl-C to stop it.")
