import click

from ..settings.compat import Compat
from ..settings.node import HealthSettings, MachineSource, Series, Settings
from .options import text_or_json, with_settings
from .snapshots import fresh_snapshot
from .terminal import echo_json


@click.command("metrics")
@text_or_json
@with_settings(Series, Compat, HealthSettings, MachineSource)
def command(settings: Settings, output: str) -> None:
    """Print one sample of the metrics in Prometheus's text format."""
    from ..metrics.model import collect
    from ..metrics.node.changes import Shown
    from ..metrics.text import Renderer
    from ..node.outputs import served_metrics

    metrics = served_metrics(settings, Shown.NONZERO)  # one sample cannot tell which counters rise
    families = collect(metrics, fresh_snapshot(settings))
    if output == "text":
        click.echo(Renderer().render(families), nl=False)
        return
    series = [
        {"name": family.metric.name, "type": family.metric.kind, "labels": labels, "value": value}
        for family in families
        for labels, value in family.series()
    ]
    echo_json({"schema": 1, "series": series})
