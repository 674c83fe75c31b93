"""Draining nodes that have a critical finding, and lifting those drains and no others."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from ....settings.schedulers import Action, SchedulerSettings
from ..action_log import ActionLog, Intent
from ..policy import ExclusionPolicy
from ..translator import Translator
from .commands import MARK, Slurm, SlurmError, SlurmNode


class Step(NamedTuple):
    intent: Intent
    node: SlurmNode  # as it was when the step was planned
    reason: str | None  # None lifts the drain


class Drains:
    def __init__(
        self, slurm: Slurm, translator: Translator, settings: SchedulerSettings, action_log: ActionLog
    ) -> None:
        self._slurm, self._translator, self._action_log = slurm, translator, action_log
        self._policy = ExclusionPolicy(settings.max_excluded, settings.readmit_after)

    def plan(self, nodes: Mapping[str, SlurmNode], hosts: Mapping[str, str]) -> list[Step]:
        translator = self._translator
        fleet = translator.gpu_nodes({name: node.has_gpus for name, node in nodes.items()}, hosts)
        self._action_log.unpaired = translator.without_agent(fleet, hosts)
        held = {name for name, node in nodes.items() if node.ours}
        down = {name for name in held if nodes[name].unreachable}
        in_service = {name for name in fleet if nodes[name].usable}
        decision = self._policy.decide(translator.health(hosts), in_service, held, down, time.monotonic())
        self._action_log.decided(decision)
        return [
            *(
                Step(Intent(Action.DRAIN, f"resume {name}"), nodes[name], None)
                for name in sorted(decision.released)
            ),
            *(
                Step(Intent(Action.DRAIN, f"drain {name}: {fault.reason}"), nodes[name], fault.reason)
                for name, fault in decision.excluded.items()
                # Once it is drained, only another check is worth another reason.
                if name not in held
                or (nodes[name].usable and _check_in(nodes[name].reason) != _check_in(fault.reason))
            ),
        ]

    async def take(self, step: Step) -> None:
        """Slurm has no conditional update, so the node is read once more just before."""
        name = step.node.name
        now = (await self._slurm.nodes(name)).get(name)
        if not now or (now.ours, now.usable) != (step.node.ours, step.node.usable):
            return
        try:
            await (self._slurm.drain(name, step.reason) if step.reason else self._slurm.undrain(name))
        except SlurmError as error:
            self._action_log.failed(step.intent, error)
        else:
            self._action_log.done(step.intent)


def _check_in(reason: str) -> str:
    return reason.removeprefix(MARK).partition(":")[0].strip('"')
