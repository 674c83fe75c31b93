"""Lifting every drain that railwatch made."""

from collections.abc import AsyncIterator

from ....settings.schedulers import SchedulerSettings
from ....topology.words import plural
from .commands import OLD_SCRIPT_REASON, Slurm, SlurmError, SlurmNode


async def cleanup(settings: SchedulerSettings, dry_run: bool) -> AsyncIterator[str]:
    """Yields a line for each drain. It goes on past one that fails, and raises SlurmError at the end."""
    slurm, errors = Slurm(settings.slurm_timeout), []
    for name in [name for name, node in (await slurm.nodes()).items() if _is_railwatchs(node)]:
        try:
            node = (await slurm.nodes(name)).get(name)  # a person may have taken it over meanwhile
            if node and _is_railwatchs(node):
                if not dry_run:
                    await slurm.undrain(name)
                yield f"lift the drain of {name} ({node.reason})"
        except SlurmError as error:
            errors.append(f"{name}: {error}")
    if errors:
        raise SlurmError(f"{plural(len(errors), 'drain')} could not be lifted, such as that of {errors[0]}")


def _is_railwatchs(node: SlurmNode) -> bool:
    return node.ours or ("drain" in node.states and bool(OLD_SCRIPT_REASON.match(node.reason)))
