"""What an adapter has done and left undone, for its log lines and its metrics."""

import logging
from collections import Counter, deque
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from ...metrics.model import Metric, ScopeOf
from ...settings.schedulers import Action
from .policy import Decision

_log = logging.getLogger(__name__)


class Intent(NamedTuple):
    action: Action
    words: str  # "drain gpu017: gpu_lost: ..."


class ActionLog:
    def __init__(self, scheduler: str, actions: Collection[str], dry_run: Collection[str]) -> None:
        """`actions` are all those that this adapter plans, whether or not they are dry runs."""
        self.scheduler = scheduler
        self.actions = frozenset(map(Action, actions))
        self.dry = self.actions.intersection(dry_run)
        self.up: bool | None = None  # None if the scheduler is never asked
        self.writer: bool | None = None
        self.unpaired: int | None = None
        self.decision: Decision | None = None
        self.pending: Counter[Action] = Counter()
        self.writes = {(each, result): 0 for each in sorted(self.actions) for result in ("ok", "failed")}
        self._said: set[Intent] = set()
        self._complaints: deque[str] = deque(maxlen=64)
        self._troubles: dict[str, str] = {}

    @property
    def failures(self) -> int:
        return sum(count for (_, result), count in self.writes.items() if result == "failed")

    def decided(self, decision: Decision) -> None:
        if decision.held_back and not (self.decision and self.decision.held_back):
            _log.warning(
                "%s: %d of %d nodes may be excluded, so %d with faults stay in service",
                *(self.scheduler, decision.cap, decision.fleet, len(decision.held_back)),
            )
        self.decision = decision

    def planned(self, intents: Sequence[Intent]) -> None:
        """All that is now to do. What a dry run would do is said once."""
        self.pending = Counter(intent.action for intent in intents)
        dry = [intent for intent in intents if intent.action in self.dry]
        for intent in dry:
            if intent not in self._said:
                _log.info("%s: dry run: would %s", self.scheduler, intent.words)
        self._said = set(dry)

    def done(self, intent: Intent) -> None:
        self.writes[intent.action, "ok"] += 1
        self.pending -= Counter([intent.action])
        routine = intent.action in (Action.LABELS, Action.CONDITION, Action.EVENTS)
        _log.log(logging.DEBUG if routine else logging.INFO, "%s: %s", self.scheduler, intent.words)
        self._troubles.pop(intent.action, None)

    def failed(self, intent: Intent, error: object) -> None:
        self.writes[intent.action, "failed"] += 1
        self.trouble(intent.action, f"cannot {intent.words}: {error}")

    def complain(self, words: str) -> None:
        """Of a user's mistake, which comes again with each pod of the job."""
        if words not in self._complaints:
            self._complaints.append(words)
            _log.warning("%s: %s", self.scheduler, words)

    def trouble(self, subject: str, words: str | None) -> None:
        """Logs the start of a trouble and, given None, its end."""
        if words is None:
            if self._troubles.pop(subject, None):
                _log.info("%s: %s: working again", self.scheduler, subject)
        elif subject not in self._troubles:
            self._troubles[subject] = words
            _log.warning("%s: %s", self.scheduler, words)


def metrics_of(action_logs: Iterable[ActionLog]) -> list[Metric]:
    rows = [((action_log.scheduler,), action_log) for action_log in action_logs]
    adapters = ScopeOf[object, ActionLog](("scheduler",), lambda _: rows, "railwatch_scheduler_")
    decisions = ScopeOf[object, Decision](
        adapters.labels,
        lambda _: [(labels, action_log.decision) for labels, action_log in rows if action_log.decision],
        adapters.prefix,
    )
    return [
        adapters.gauge("up", "Whether the API server or slurmctld answers.", lambda a: a.up),
        adapters.gauge("writer", "Whether this replica is the one that writes.", lambda a: a.writer),
        adapters.gauge(
            "nodes_without_agent", "GPU nodes whose name matches that of no agent.", lambda a: a.unpaired
        ),
        adapters.gauge(
            "pending_changes",
            "Changes that are due and not made; in a dry run, those that would be made.",
            lambda a: {action: a.pending[action] for action in sorted(a.actions)},
            by="action",
        ),
        adapters.counter(
            "writes_total", "Attempts to change the cluster.", lambda a: a.writes, by=("action", "result")
        ),
        decisions.gauge(
            "nodes", "GPU nodes that are in service, or would be but for railwatch.", lambda d: d.fleet
        ),
        decisions.gauge(
            "exclusion_cap_nodes", "How many nodes may be filtered, tainted or drained.", lambda d: d.cap
        ),
        decisions.gauge(
            "excluded_nodes",
            "Nodes that are kept from new jobs, or in a dry run would be.",
            lambda d: len(d.excluded) + len(d.kept),
        ),
        decisions.gauge(
            "held_back_nodes",
            "Nodes that would be excluded, and stay in service because of the cap.",
            lambda d: len(d.held_back),
        ),
        decisions.gauge(
            "waiting_node",
            "1 for a healthy node that stays excluded: awaiting_verify, verify_failed or repeat_offender.",
            lambda d: {(node, cause.check): 1 for node, cause in d.waiting.items()},
            by=("node", "reason"),
        ),
    ]
