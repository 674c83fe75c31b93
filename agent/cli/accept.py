from typing import Any

import click

from ...collectors.common.errors import InputError
from ..health.admin import Accept, UndoAccept
from ..settings import values
from . import admin
from .findings_text import accepted_line
from .fleet import admin_token_file


@click.command("accept")
@click.argument("words", metavar="[COMPONENT] [HOSTS]", type=values.utf8, nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Every finding, instead of one COMPONENT's.")
@click.option("--reason", type=admin.reason_text, metavar="TEXT", help="Why the fault is accepted.")
@click.option(
    "--for", "seconds", type=admin.duration, metavar="DURATION", help="End the acceptance after this long."
)
@click.option("--list", "listing", is_flag=True, help="List the accepted findings.")
@click.option("--undo", is_flag=True, help="Withdraw an acceptance.")
@admin_token_file
@admin.target_options
def command(
    words: tuple[str, ...],
    everything: bool,
    reason: str | None,
    seconds: float | None,
    listing: bool,
    undo: bool,
    **flags: Any,
) -> int:
    """Acknowledge the findings of a component.

    An accepted fault no longer pages or drains the node. It stays listed, and still lowers its part's score.
    If the fault changes, it becomes a finding again.

    COMPONENT is a name that `railwatch check` prints, such as gpu3 or cable:mlx5_0/1. With --cluster, HOSTS
    is a list such as gpu[001-004]. Exits 1 if a finding remains.
    """
    target = admin.Target(**flags)
    if (listing or undo) and (reason or seconds or (listing and undo)):
        raise InputError("--list and --undo cannot be used with each other, --reason or --for")
    if listing:
        return target.show(words, lambda host: [*map(accepted_line, host.accepted)], "nothing is accepted")
    if not (everything or words):
        raise InputError("name a component that `railwatch check` shows, or give --all")
    component, hosts = (None, words) if everything else (words[0], words[1:])
    if undo:
        return target.change(UndoAccept(component=component), hosts)
    if reason is None:
        raise InputError("--reason is required, such as a ticket number")
    return target.change(Accept(component=component, reason=reason, seconds=seconds), hosts)
