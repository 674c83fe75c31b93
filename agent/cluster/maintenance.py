"""Which hosts are in maintenance, by their agents' word, a change that awaits an agent, or a scheduler's."""

from collections.abc import Callable, Iterable, Mapping

import msgspec
from msgspec.structs import replace

from ..health.maintenance import Maintenance

_SCHEDULER_GRACE = 3600.0  # after a restart, for a scheduler to be read again; it may no longer be configured


class Pending(msgspec.Struct, frozen=True):
    """An operator's change that the host's agent does not have. It overrules what the agent said before."""

    time: float
    maintenance: Maintenance | None  # None ends it


class StoredMaintenance(msgspec.Struct, frozen=True, kw_only=True):
    reported: dict[str, Maintenance] = {}
    pending: dict[str, Pending] = {}
    scheduled: dict[str, dict[str, Maintenance]] = {}


class MaintenanceRegistry:
    """`on_change` gets the hosts whose entry in `current` has changed."""

    def __init__(self, on_change: Callable[[list[str]], None]) -> None:
        self.current: Mapping[str, Maintenance] = {}  # by host; replaced, never changed
        self.reported: dict[str, Maintenance] = {}  # what each agent said last
        self.pending: dict[str, Pending] = {}
        self._on_change = on_change
        self._scheduled: dict[str, dict[str, Maintenance]] = {}  # by source, then host
        self._unheard: dict[str, float] = {}  # restored sources, and when they are given up

    @property
    def stored(self) -> StoredMaintenance:
        return StoredMaintenance(
            reported=dict(self.reported), pending=dict(self.pending), scheduled=dict(self._scheduled)
        )

    def restore(self, stored: StoredMaintenance, now: float) -> None:
        self.reported, self.pending = dict(stored.reported), dict(stored.pending)
        self._refresh({*self.reported, *self.pending})
        for source, hosts in stored.scheduled.items():
            self.update_scheduler(source, hosts)
        self._unheard = dict.fromkeys(stored.scheduled, now + _SCHEDULER_GRACE)
        self.expire(now)

    def update_agent(self, host: str, maintenance: Maintenance | None) -> None:
        if maintenance:
            self.reported[host] = maintenance
        else:
            self.reported.pop(host, None)
        if pending := self.pending.get(host):
            started_since = maintenance and maintenance.since >= pending.time
            if started_since or not (maintenance or pending.maintenance):
                del self.pending[host]
        self._refresh([host])

    def update_scheduler(self, source: str, hosts: Mapping[str, Maintenance]) -> None:
        before, self._scheduled[source] = self._scheduled.get(source, {}), dict(hosts)
        self._unheard.pop(source, None)
        self._refresh({*before, *hosts})

    def set_pending(self, host: str, pending: Pending | None) -> None:
        if pending and (pending.maintenance or host in self.reported):
            self.pending[host] = pending
        else:
            self.pending.pop(host, None)
        self._refresh([host])

    def delivered(self, host: str, pending: Pending) -> None:
        """The agent has taken it, though its report may not say so yet."""
        if self.pending.get(host) is pending:
            del self.pending[host]
            self.update_agent(host, pending.maintenance)

    def expire(self, now: float) -> None:
        """A node that is off cannot say that its time is up."""
        for host in [host for host, each in self.reported.items() if each.is_over(now)]:
            self.update_agent(host, None)
        for host, each in list(self.pending.items()):
            if each.maintenance and each.maintenance.is_over(now):
                self.set_pending(host, replace(each, maintenance=None))
        for source in [source for source, until in self._unheard.items() if now >= until]:
            self.update_scheduler(source, {})

    def of_operator(self, host: str) -> Maintenance | None:
        return self.pending[host].maintenance if host in self.pending else self.reported.get(host)

    def _of(self, host: str) -> Maintenance | None:
        scheduled = (each[host] for each in self._scheduled.values() if host in each)
        return self.of_operator(host) or next(scheduled, None)

    def _refresh(self, hosts: Iterable[str]) -> None:
        if changed := {host: new for host in hosts if (new := self._of(host)) != self.current.get(host)}:
            self.current = {host: each for host, each in {**self.current, **changed}.items() if each}
            self._on_change(list(changed))
