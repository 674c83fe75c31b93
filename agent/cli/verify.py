import re
from pathlib import Path

import click

from ...collectors.common.errors import InputError
from ..health.verification import Outcome
from ..settings import values
from ..settings.node import HealthSettings, MachineSource, Settings
from .check import PluginCommand
from .options import text_or_json, with_settings
from .terminal import echo_result, read_input
from .verify_text import verification_lines

_TESTS = ("dcgm", "nvbandwidth", "nccl", "perftest")
_EXPECTATION = re.compile(r"(busbw|ib_(?:write|read|send)_bw|\w+_(?:ce|sm|copy))=([0-9]{1,9}(?:\.[0-9]+)?)")
_EXIT_STATUSES = {Outcome.PASSED: 0, Outcome.WARNING: 1, Outcome.FAILED: 2, Outcome.INCONCLUSIVE: 3}


def _minimum(text: str) -> tuple[str, float]:
    if not (found := _EXPECTATION.fullmatch(text)):
        raise ValueError(
            "expected NAME=MIN, such as busbw=228, for busbw, ib_write_bw or an nvbandwidth test"
        )
    return found[1], float(found[2])


@click.command("verify", cls=PluginCommand)
@click.option(
    "--test",
    "tests",
    type=click.Choice(_TESTS),
    multiple=True,
    help="Run this test, and do not skip it if its tool is missing. Repeatable.",
)
@click.option(
    "--command",
    "commands",
    metavar="COMMAND",
    multiple=True,
    help="Run this command as a test, without a shell. Repeatable.",
)
@click.option(
    "--tools-dir",
    type=Path,
    metavar="DIR",
    multiple=True,
    help="Look for the test programs here before PATH. Repeatable.",
)
@click.option(
    "--dcgm-level",
    type=click.IntRange(2, 4),
    default=2,
    show_default=True,
    help="The run level of dcgmi diag.",
)
@click.option(
    "--timeout",
    type=values.duration_from("1s"),
    metavar="DURATION",
    default="30m",
    show_default=True,
    help="How long each tool may take.",
)
@click.option(
    "--expect",
    type=_minimum,
    metavar="NAME=MIN",
    multiple=True,
    help="A minimum result, such as busbw=228, used instead of the node's earlier results. Repeatable.",
)
@click.option(
    "--from",
    "saved",
    type=Path,
    metavar="FILE",
    multiple=True,
    help="Evaluate a tool's saved output. Nothing is run or recorded. Repeatable.",
)
@text_or_json
@with_settings(HealthSettings, MachineSource)
def command(
    settings: Settings,
    tests: tuple[str, ...],
    commands: tuple[str, ...],
    tools_dir: tuple[Path, ...],
    dcgm_level: int,
    timeout: float,
    expect: tuple[tuple[str, float], ...],
    saved: tuple[Path, ...],
    output: str,
) -> int:
    """Test this idle node under load.

    Without --test or --command, it runs whichever of dcgmi, nvbandwidth, all_reduce_perf and ib_write_bw are
    installed. It monitors the node's findings and error counters meanwhile, and records the result in the
    history.

    Exits 0 if the node passed, 1 if it passed with a warning, 2 if it failed, and 3 if inconclusive.
    """
    from ..node.verify.judge import Standards
    from ..node.verify.plan import Request
    from ..node.verify.programs import MAX_OUTPUT_BYTES
    from ..node.verify.saved import judge_saved
    from .verify_node import keep, verify_node

    if settings.replay:
        raise InputError("--replay cannot be used with verify: a capture cannot run tests")
    if saved and (tests or commands):
        raise InputError("--from cannot be used with --test or --command")
    if saved:
        result = judge_saved([read_input(path, MAX_OUTPUT_BYTES) for path in saved], Standards(dict(expect)))
    else:
        request = Request(tests, commands, dcgm_level, settings.dcgm)
        result = verify_node(settings, request, tools_dir, timeout, dict(expect))
    echo_result(output, result, verification_lines(result))
    if not saved:
        keep(settings, result)
    return _EXIT_STATUSES[result.outcome]
