"""Input, output and logging for the commands."""

import logging
import os
import sys
from collections.abc import Iterable
from pathlib import Path

import click
import msgspec

from ..common.files import read_file
from ..common.redaction import redacted, scrubbed

_LONGEST_HEADLINE = 200


def plain(text: str) -> str:
    """Escapes control characters, so that a device's or a file's name cannot affect the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def echo_error(message: str, program: str = "railwatch") -> None:
    click.echo(f"{program}: {plain(redacted(message))}", err=True)


def headline(text: str, end: str) -> str:
    """A first line that is short enough for a Slurm drain reason. `end` is never cut."""
    line, room = plain(text), _LONGEST_HEADLINE - len(end)
    return (line if len(line) <= room else f"{line[: room - 3]}...") + end


def pretty_json(document: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(document), indent=2) + b"\n"


def echo_json(document: object) -> None:
    click.echo(pretty_json(document), nl=False)


def echo_result(output: str, document: object, lines: Iterable[str]) -> None:
    """Whichever of the two --format asks for."""
    if output == "json":
        echo_json(document)
    else:
        click.echo("\n".join(map(plain, lines)))


def wants_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR")


def read_input(path: Path, max_bytes: int) -> tuple[bytes, str]:
    """A file's content, and what to call it in an error. `-` is standard input."""
    if str(path) == "-":
        return read_file(Path("/dev/stdin"), max_bytes), "standard input"
    return read_file(path, max_bytes), str(path)


class _OneLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        ours = record.name.startswith("railwatch.") and not record.exc_info
        return (redacted if ours else scrubbed)(super().format(record))

    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        return plain(super().formatMessage(record))


def start_logging(level: str, *, timestamps: bool) -> None:
    layout = "%(asctime)s %(levelname)s %(message)s" if timestamps else "railwatch: %(message)s"
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine(layout, "%Y-%m-%dT%H:%M:%S%z"))
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
    if level != "debug":
        # These log every retry against a dead receiver, and every malformed request.
        for name in ("opentelemetry.exporter", "urllib3", "aiohttp.access"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
