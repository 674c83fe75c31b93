"""The Slurm adapter: one loop that reads Slurm's nodes, then brings drains and the topology file in line.

Every replica reads. Only the writer, or a dry run, goes on.
"""

import contextlib
import math
import time

from ....settings.schedulers import Action, SchedulerSettings
from ...state import ClusterState
from ...view import Plugin
from ..action_log import ActionLog, Intent
from ..translator import Translator
from ..trigger import ReconcileTrigger
from .commands import NoSlurmError, Slurm, SlurmError, SlurmNode
from .drains import Drains, Step
from .states import NodeStates
from .topology import TopologyFile

_PASSES = 2


def adapter(view: ClusterState, settings: SchedulerSettings) -> Plugin:
    wanted = {Action.TOPOLOGY: bool(settings.slurm_topology), Action.DRAIN: settings.slurm_drain}
    actions = [
        each for each, on in wanted.items() if (on and settings.slurm_write) or each in settings.dry_run
    ]
    action_log = ActionLog("slurm", actions, settings.dry_run)
    action_log.writer = settings.slurm_write
    return Plugin(tasks={"slurm": _Adapter(view, settings, action_log).run}, action_log=action_log)


class _Adapter:
    """A drain is prompt. The file is compared once in an interval, because reconfiguring is costly."""

    def __init__(self, view: ClusterState, settings: SchedulerSettings, action_log: ActionLog) -> None:
        self._view, self._action_log, self._interval = view, action_log, settings.slurm_interval
        self._slurm, self._translator = Slurm(settings.slurm_timeout), Translator(view)
        self._drains = Drains(self._slurm, self._translator, settings, action_log)
        self._states = NodeStates(view)
        self._must_ask = settings.slurm or bool(action_log.actions)
        path = settings.slurm_topology
        self._file = (
            TopologyFile(path, view, self._slurm, self._translator, settings, action_log) if path else None
        )
        self._nodes: dict[str, SlurmNode] = {}
        self._file_undone: list[Intent] = []
        self._next_routine = -math.inf
        self._troubled = False  # then only the routine tries again

    async def run(self) -> None:
        trigger = ReconcileTrigger(self._view)
        # Before the service is ready, so that its first answers know of drains.
        with contextlib.suppress(SlurmError):
            await self._read_nodes()
        while True:
            if self._nodes:  # until Slurm has answered, the maintenance from before a restart stands
                self._states.publish(self._nodes, self._hosts())
            await trigger.wait(self._interval)
            if self._view.ready:
                await self._round()

    async def _round(self) -> None:
        failures = self._action_log.failures
        try:
            if time.monotonic() >= self._next_routine:
                self._next_routine, self._troubled = time.monotonic() + self._interval, False
                await self._routine()
            # Planning on the last list of nodes costs slurmctld nothing, but only a new list is acted on.
            elif self._due() and not self._troubled:
                await self._read_nodes()
                await self._drain()
        except SlurmError as error:
            if isinstance(error, NoSlurmError) and not self._must_ask:
                return  # a replica that only shares the writer's settings
            self._action_log.up, self._troubled = False, True
            self._action_log.trouble("slurmctld", str(error))
        self._troubled |= self._action_log.failures != failures

    async def _routine(self) -> None:
        if self._file:
            await self._file.read_back(self._hosts())
        await self._read_nodes()
        await self._drain()
        if self._file and Action.TOPOLOGY in self._action_log.actions:
            await self._file.read_back(self._hosts())
            self._file_undone = await self._file.update(self._nodes, self._hosts())
            self._due()

    async def _read_nodes(self) -> None:
        self._nodes = await self._slurm.nodes()
        self._states.publish(self._nodes, self._hosts())
        self._action_log.up = True
        self._action_log.trouble("slurmctld", None)

    async def _drain(self) -> None:
        """A node that gives up its place under the cap is resumed in one pass, and the other drained next."""
        failures = self._action_log.failures
        for _ in range(_PASSES):
            if self._action_log.failures != failures or not (steps := self._due()):
                break
            for step in steps:
                await self._drains.take(step)
            await self._read_nodes()
        self._due()

    def _due(self) -> list[Step]:
        """Notes all that is to do, and returns the drains that are no dry run."""
        action_log = self._action_log
        steps = []
        if Action.DRAIN in action_log.actions and self._nodes:
            steps = self._drains.plan(self._nodes, self._hosts())
        action_log.planned([*(step.intent for step in steps), *self._file_undone])
        return [] if Action.DRAIN in action_log.dry else steps

    def _hosts(self) -> dict[str, str]:
        """By NodeName, else by NodeHostname."""
        hosts = self._translator.pair_all(self._nodes.keys())
        aliases = {
            node.hostname: name
            for name, node in self._nodes.items()
            if name not in hosts and node.hostname != name
        }
        taken = set(hosts.values())
        return dict(hosts) | {
            aliases[alias]: host
            for alias, host in self._translator.pair(aliases).items()
            if host not in taken
        }
