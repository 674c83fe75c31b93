import contextlib
import os
import secrets
from pathlib import Path
from typing import Any, NamedTuple

import click
import msgspec

from ...collectors.common.errors import InputError
from ..chaos import library, reports
from ..chaos.fleet.plan import DRILLS
from ..chaos.interrupts import run_until_interrupted
from ..chaos.outcome import Results, TimelineEvent
from ..chaos.scenario import Scenario
from ..common.redaction import shown
from ..settings import values
from ..settings.drills import read_token
from .main import FAILURE, INTERRUPTED
from .options import client_config_file, text_or_json
from .terminal import echo_json, echo_result, plain, pretty_json, start_logging

_LIVE_ONLY = ("alertmanager", "prometheus", "token_file")
_SIMULATED_ONLY = ("everything", "mixed", "rules", "no_monitoring")


def _url(text: str) -> str:
    try:
        return values.url(text).rstrip("/")
    except ValueError as error:
        raise click.BadParameter(f"{shown(text)!r} is not valid: {error}") from None


@click.group("chaos")
def command() -> None:
    """Run drills: inject a fault, and check the response."""


@command.command("list")
@text_or_json
def list_scenarios(output: str) -> None:
    """List the built-in scenarios."""
    scenarios = library.shipped()
    if output == "json":
        listed = msgspec.to_builtins(scenarios, enc_hook=lambda seconds: f"{seconds:g}s")
        echo_json({"schema": 1, "scenarios": listed})
        return
    width = max(len(scenario.name) for scenario in scenarios)
    for scenario in scenarios:
        click.echo(f"{scenario.name:<{width}}  {scenario.description}")


@command.command("run")
@click.argument("names", nargs=-1, metavar="[SCENARIO]...")
@click.option("--all", "everything", is_flag=True, help="Run every built-in scenario.")
@click.option(
    "--random",
    "mixed",
    type=click.IntRange(1, 10_000),
    metavar="N",
    help="Run N built-in scenarios, chosen at random.",
)
@click.option("--seed", type=int, metavar="N", help="With --random: repeat the run that printed this seed.")
@click.option(
    "--host", type=values.utf8, metavar="NAME", help="The host to inject into, instead of the scenario's."
)
@click.option("--cluster", type=_url, metavar="URL", help="Run on the live fleet of this cluster service.")
@click.option(
    "--alertmanager",
    type=_url,
    metavar="URL",
    help="The live fleet's Alertmanager. Without it, paging is not checked.",
)
@click.option(
    "--prometheus", type=_url, metavar="URL", help="The live fleet's Prometheus, for a scenario's queries."
)
@click.option("--token-file", type=Path, metavar="FILE", help="A file with the live agents' drill token.")
@client_config_file
@click.option("--rules", type=Path, metavar="FILE", help="Test these alert rules on the simulated fleet.")
@click.option("--no-monitoring", is_flag=True, help="Simulate without Prometheus and Alertmanager.")
@click.option(
    "--patience",
    type=click.IntRange(1, 100),
    default=1,
    metavar="N",
    help="Multiply every deadline by N, on a busy machine.",
)
@click.option("--report", type=Path, metavar="FILE", help="Write the results to FILE as JSON.")
@click.option("--junit", type=Path, metavar="FILE", help="Write the results to FILE as JUnit XML.")
@text_or_json
def run(**given: Any) -> int:
    """Run built-in scenarios, or your own from YAML files.

    Without --cluster, they run in parallel on a simulated fleet, with the Prometheus and Alertmanager on
    PATH. Exits 0 if all pass, and 1 otherwise.
    """
    from ..chaos.monitoring import Setup
    from ..chaos.observer import Urls
    from ..chaos.runs import ScenarioRun
    from ..settings.credentials.client import ClientCredentials

    flags = _Flags(**given)
    flags.check()
    seed = secrets.randbelow(10**6) if flags.mixed and flags.seed is None else flags.seed
    drills = ScenarioRun(flags.scenarios(seed), flags.patience, _show)
    start_logging("error", timestamps=False)
    if flags.cluster:
        token = read_token(flags.token_file) if flags.token_file else None
        work = drills.live(
            Urls(flags.cluster, flags.alertmanager, flags.prometheus),
            token,
            ClientCredentials(flags.client_config_file),
        )
    else:
        work = drills.simulated(DRILLS, None if flags.no_monitoring else Setup(flags.rules))
    interrupted, outcomes = run_until_interrupted(work), drills.outcomes()
    passed = not interrupted and all(outcome.passed for outcome in outcomes)
    flags.deliver(
        Results(
            simulated=not flags.cluster, seed=seed, passed=passed, interrupted=interrupted, drills=outcomes
        )
    )
    return INTERRUPTED if interrupted else 0 if passed else FAILURE


class _Flags(NamedTuple):
    names: tuple[str, ...]
    everything: bool
    mixed: int | None
    seed: int | None
    host: str | None
    cluster: str | None
    alertmanager: str | None
    prometheus: str | None
    token_file: Path | None
    client_config_file: Path | None
    rules: Path | None
    no_monitoring: bool
    patience: int
    report: Path | None
    junit: Path | None
    output: str

    def check(self) -> None:
        flags = {each.name: each.opts[0] for each in run.params}
        misplaced, why = (_SIMULATED_ONLY, "cannot be used with") if self.cluster else (_LIVE_ONLY, "needs")
        for name in misplaced:
            if getattr(self, name):
                raise InputError(f"{flags[name]} {why} --cluster")
        if self.client_config_file and "@" in (self.cluster or ""):
            raise InputError(
                "--cluster: a user name or password in the URL cannot be used with --client-config-file"
            )
        if self.seed is not None and not self.mixed:
            raise InputError("--seed needs --random")
        if self.rules and self.no_monitoring:
            raise InputError("--rules cannot be used with --no-monitoring")
        for path in filter(None, (self.report, self.junit)):  # now, and not after the drills
            if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
                raise InputError(f"cannot write {path}: not a file in a writable directory")

    def scenarios(self, seed: int | None) -> list[Scenario]:
        chosen = [*map(library.find, self.names), *(library.shipped() if self.everything else ())]
        if self.mixed and seed is not None:
            click.echo(f"Mixing with --seed {seed}", err=True)
            chosen += library.mix(self.mixed, seed)
        if not chosen:
            raise InputError("name a scenario, or give --all or --random; `railwatch chaos list` lists them")
        return [msgspec.structs.replace(each, host=self.host or each.host) for each in chosen]

    def deliver(self, results: Results) -> None:
        try:
            for path, content in ((self.report, pretty_json(results)), (self.junit, reports.junit(results))):
                if path:
                    path.write_bytes(content)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None
        finally:
            echo_result(self.output, results, reports.text_lines(results))


def _show(scenario: Scenario, host: str, event: TimelineEvent) -> None:
    with contextlib.suppress(OSError):  # a terminal that has gone must not stop an undo
        click.echo(plain(f"{scenario.name:<24} {host} {reports.event_line(event)}"), err=True)
