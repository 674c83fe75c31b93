"""Which hosts are in maintenance, by their agents' word or a scheduler's."""

from collections.abc import Callable, Iterable, Mapping

from ..health.maintenance import Maintenance


class MaintenanceRegistry:
    """`on_change` gets the hosts whose entry in `current` has changed."""

    def __init__(self, on_change: Callable[[list[str]], None]) -> None:
        self.current: Mapping[str, Maintenance] = {}  # by host; replaced, never changed
        self._on_change = on_change
        self._reported: dict[str, Maintenance] = {}  # what each agent said last
        self._scheduled: dict[str, Mapping[str, Maintenance]] = {}  # by source, then host

    def update_agent(self, host: str, maintenance: Maintenance | None) -> None:
        if maintenance:
            self._reported[host] = maintenance
        else:
            self._reported.pop(host, None)
        self._refresh([host])

    def update_scheduler(self, source: str, hosts: Mapping[str, Maintenance]) -> None:
        before, self._scheduled[source] = self._scheduled.get(source, {}), hosts
        self._refresh({*before, *hosts})

    def _of(self, host: str) -> Maintenance | None:
        sources = (self._reported, *self._scheduled.values())
        return next((each[host] for each in sources if host in each), None)

    def _refresh(self, hosts: Iterable[str]) -> None:
        if changed := {host: new for host in hosts if (new := self._of(host)) != self.current.get(host)}:
            self.current = {host: each for host, each in {**self.current, **changed}.items() if each}
            self._on_change(list(changed))
