"""Running Slurm's commands. No shell is involved, so a finding's words stay one argument."""

import os
import re
from typing import NamedTuple

from .....collectors.common import program
from .....collectors.common.errors import CollectorError, NotPresentError
from ....topology.words import plural

MARK = "railwatch: "  # begins the reason of every drain that is railwatch's to lift
# Earlier releases of the prolog drained with the first line of `railwatch check`.
OLD_SCRIPT_REASON = re.compile(r"CRITICAL: [a-z0-9]+(?:_[a-z0-9]+)+: ")

_MOST_BYTES = 128 << 20  # sinfo prints a line for each node in each partition
_FORMAT = "--Format=NodeList:0|,NodeHost:0|,StateComplete:0|,Gres:0|,GresUsed:0|,TimeStamp:0|,Reason:0"
_LINE = re.compile(r"([^\s|,\[\]]+)\|([^\s|]*)\|([a-z_+]+)\|([^\s|]*)\|([^\s|]*)\|(\w{0,18})\|(.*)", re.ASCII)
_GPUS_IN_USE = re.compile(r"(?:^|,)gpu:(?:[^:,]+:)?[1-9][0-9]*(?:\(|,|$)")
_OUT_OF_SERVICE = frozenset(("down", "drain", "fail", "future", "invalid_reg", "maintenance"))
_POWER_SAVING = frozenset(("powering_down", "powered_down", "powering_up"))


class SlurmError(CollectorError):
    pass


class NoSlurmError(SlurmError):
    """This host lacks Slurm's commands."""


class SlurmNode(NamedTuple):
    name: str
    hostname: str  # NodeHostname, which is what its agent is likely to be called
    states: frozenset[str]
    has_gpus: bool
    reason: str
    reason_time: int | None = None  # Unix time
    gpus_in_use: bool = False

    @property
    def ours(self) -> bool:
        return "drain" in self.states and self.reason.startswith(MARK)

    @property
    def unreachable(self) -> bool:
        """Not by power saving, which switches off any idle node, and so would work through the fleet."""
        return "not_responding" in self.states and not self.states & _POWER_SAVING

    @property
    def usable(self) -> bool:
        """It could take a job, but for railwatch."""
        return not (self.states - {"drain"} if self.ours else self.states) & _OUT_OF_SERVICE


def parse_nodes(text: str) -> dict[str, SlurmNode]:
    """A node has a line for each of its partitions. Other lines are the rest of a reason."""
    matches = [match for line in text.split("\n") if (match := _LINE.fullmatch(line))]
    if text.strip() and not matches:
        raise SlurmError(
            f"sinfo printed {plural(len(text.splitlines()), 'line')} and no node; is it older than 22.05?"
        )
    nodes = {}
    for name, hostname, states, gres, used, time, reason in (match.groups() for match in matches):
        nodes[name] = SlurmNode(
            name=name,
            hostname=hostname or name,
            states=frozenset(states.split("+")),
            has_gpus=bool(re.search(r"(?:^|,)gpu\b", gres)),
            reason=reason,
            reason_time=int(time) if time.isdigit() else None,
            gpus_in_use=bool(_GPUS_IN_USE.search(used)),
        )
    return nodes


class Slurm:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout

    async def nodes(self, name: str | None = None) -> dict[str, SlurmNode]:
        only = [f"--nodes={name}"] if name else []
        return parse_nodes(await self._run("sinfo", "--noheader", "--Node", "--all", _FORMAT, *only))

    async def drain(self, name: str, reason: str) -> None:
        await self._run("scontrol", "update", f"NodeName={name}", "State=DRAIN", f"Reason={MARK}{reason}")

    async def undrain(self, name: str) -> None:
        """RESUME would also bring back a node that Slurm or an administrator has set down meanwhile."""
        await self._run("scontrol", "update", f"NodeName={name}", "State=UNDRAIN")

    async def reconfigure(self) -> None:
        await self._run("scontrol", "reconfigure")

    async def config(self) -> dict[str, str]:
        """The settings that slurmctld runs with, and its SLURM_VERSION."""
        config = dict(re.findall(r"(?m)^(\w+) *= (.*)", await self._run("scontrol", "show", "config")))
        if "SLURM_VERSION" not in config:  # some of scontrol's failures leave its status 0
            raise SlurmError("scontrol show config printed no SLURM_VERSION")
        return config

    async def requeue_or_cancel(self, job: str) -> None:
        """As Slurm treats a job whose prolog has failed, but with no drain."""
        try:
            await self._run("scontrol", "requeue", job)
        except SlurmError:  # it is interactive, or has --no-requeue
            await self._run("scancel", job)

    async def _run(self, name: str, *arguments: str) -> str:
        # SINFO_PARTITION and its like would hide nodes.
        environment = {key: value for key, value in os.environ.items() if not key.startswith("SINFO_")}
        environment["SLURM_TIME_FORMAT"] = "%s"
        try:
            result = await program.run(name, arguments, self._timeout, _MOST_BYTES, environment)
        except NotPresentError as error:
            raise NoSlurmError(str(error)) from None
        except CollectorError as error:
            raise SlurmError(str(error)) from None
        output = result.output.decode(errors="replace")
        if result.status:
            cause = " ".join(result.errors or output.split())[:300]
            raise SlurmError(f"{name} failed: {cause or f'exit status {result.status}'}")
        return output
