"""Which agent reports for which host, and whether its answers are accepted."""

import logging
from collections.abc import Mapping

from msgspec.structs import replace
from yarl import URL

from ...collectors.common.clock import Clock
from ...collectors.common.text import printable
from ..common.http import InvalidResponseError
from ..metrics.cluster.snapshot import AgentState, AgentStatus
from ..protocol import WATCHED
from .answers import HostUpdate, port_guids, read_update
from .state import ClusterState

_LONGEST_DETAIL = 300

_log = logging.getLogger(__name__)


class Agent:
    """One target, and the state of its agent."""

    def __init__(self, url: str, now: float) -> None:
        self.url = url  # http://10.0.0.17:9450
        self.status = AgentStatus(url=url, host=None, state=AgentState.PENDING, since=now)
        self.listed = True  # False once no source names it
        self.tags: dict[str, str] = {}  # of the documents that the fleet has from it
        self.host: str | None = None  # the host that it reports for, or did until it fell silent
        self.guids: frozenset[str] = frozenset()

    @property
    def up(self) -> bool:
        return self.status.state is AgentState.UP

    def is_named(self, host: str) -> bool:
        """Whether its address says that it is this host's."""
        address, name = URL(self.url).host or "", host.lower()
        return name in (address, address.partition(".")[0]) or address == name.partition(".")[0]


class TargetRegistry:
    def __init__(self, state: ClusterState, clock: Clock, hosts: Mapping[str, str] = {}) -> None:
        """`hosts` is what `urls` gave before a restart, so that a host that is dead now keeps its name."""
        self.agents: dict[str, Agent] = {}  # by URL
        self._state = state
        self._clock = clock
        self._host_owners: dict[str, Agent] = {}  # by host
        self._guid_owners: dict[str, Agent] = {}  # by port GUID, of agents that are up
        self._orphans: dict[str, float] = {}  # hosts whose agent is no longer listed, and since when
        self._restored = {url: Agent(url, clock.wall()) for url in hosts.values()}
        for host, url in hosts.items():
            agent = self._host_owners[host] = self._restored[url]
            agent.host, agent.listed, self._orphans[host] = host, False, clock.monotonic()

    def add(self, url: str) -> Agent:
        agent = self.agents[url] = self._restored.pop(url, Agent(url, self._clock.wall()))
        agent.listed = True
        self._orphans.pop(agent.host or "", None)
        return agent

    def knows(self, host: str) -> bool:
        return host in self._host_owners

    def urls(self) -> dict[str, str]:
        """By host."""
        return {host: agent.url for host, agent in self._host_owners.items()}

    def answering(self) -> dict[str, str]:
        """The URLs of the agents that are up, by host."""
        return {agent.host: agent.url for agent in self.agents.values() if agent.up and agent.host}

    def remove(self, agent: Agent) -> None:
        """Its host stays, as unknown: a dead node leaves Kubernetes's endpoints too."""
        agent.listed = False
        self._mark_unknown(agent)
        if agent.host:
            self._orphans[agent.host] = self._clock.monotonic()
        del self.agents[agent.url]
        self._state.update_agent(replace(agent.status, detail=""))

    def forget_orphans(self, older_than: float) -> None:
        now = self._clock.monotonic()
        for host in [host for host, since in self._orphans.items() if now - since >= older_than]:
            self._forget(host)

    def receive(self, agent: Agent, body: bytes) -> None:
        """Take in the body of an agent's /v1/changes, or refuse all of it."""
        try:
            self._accept(agent, read_update(body))
        except InvalidResponseError as error:
            self.fail(agent, AgentState.REFUSED, str(error))
        except Exception as error:
            # A graph that is stranger than the checks foresaw must cost one host, and not the service.
            if agent.status.state is not AgentState.REFUSED:
                _log.exception("cannot use the answer of %s; please report it", agent.url)
            self.fail(agent, AgentState.REFUSED, f"its documents raised {type(error).__name__}")

    def fail(self, agent: Agent, state: AgentState, detail: str) -> None:
        self._mark_unknown(agent)
        self._set_state(agent, state, printable(detail[:_LONGEST_DETAIL]))

    def statuses(self) -> tuple[AgentStatus, ...]:
        return tuple(agent.status for agent in self.agents.values() if agent.listed)

    def _accept(self, agent: Agent, update: HostUpdate) -> None:
        if (not agent.up or update.host != agent.host) and not update.tags.keys() >= set(WATCHED):
            missing = next(name for name in WATCHED if name not in update.tags)
            raise InvalidResponseError(f"its first answer as {update.host} lacks the {missing} document")
        guids = port_guids(update.graph) if update.graph else agent.guids
        self._check_claims(agent, update.host, guids)
        if agent.host not in (None, update.host):
            self._forget(str(agent.host))  # else one that kept changing its name would fill the fleet
        if (owner := self._host_owners.get(update.host, agent)) is not agent:
            owner.host = None
            if owner.up:
                self.fail(owner, AgentState.REFUSED, _name_taken(update.host, agent))
        self._host_owners[update.host], agent.host = agent, update.host
        self._orphans.pop(update.host, None)
        self._claim_guids(agent, guids)
        agent.tags = {"activity": ""} | agent.tags | update.tags
        self._state.update_host(update)
        self._set_state(agent, AgentState.UP, "")

    def _check_claims(self, agent: Agent, host: str, guids: frozenset[str]) -> None:
        owner = self._host_owners.get(host, agent)
        if owner is not agent and not _may_replace(agent, owner, host, guids):
            raise InvalidResponseError(_name_taken(host, owner))
        for guid in sorted(guids):
            if (holder := self._guid_owners.get(guid, agent)) not in (agent, owner):
                raise InvalidResponseError(f"it claims the port GUID {guid}, which {holder.host} has")

    def _claim_guids(self, agent: Agent, guids: frozenset[str]) -> None:
        self._release_guids(agent)
        agent.guids = guids
        self._guid_owners |= dict.fromkeys(guids, agent)

    def _release_guids(self, agent: Agent) -> None:
        for guid in agent.guids:
            if self._guid_owners.get(guid) is agent:
                del self._guid_owners[guid]

    def _mark_unknown(self, agent: Agent) -> None:
        if agent.host and agent.tags:
            self._state.silence(agent.host)
        agent.tags = {}
        self._release_guids(agent)

    def _forget(self, host: str) -> None:
        self._host_owners.pop(host).host = None
        self._orphans.pop(host, None)
        self._state.forget(host)

    def _set_state(self, agent: Agent, state: AgentState, detail: str) -> None:
        last = agent.status
        if state is not last.state and (last.state, state) != (AgentState.PENDING, AgentState.UP):
            level = logging.INFO if state is AgentState.UP or not agent.listed else logging.WARNING
            _log.log(level, "agent %s is %s%s", last.url, state, f": {detail}" if detail else "")
        since = last.since if state is last.state else self._clock.wall()
        agent.status = AgentStatus(url=last.url, host=agent.host, state=state, since=since, detail=detail)
        if (detail or last.detail) and agent.status != last:
            self._state.update_agent(agent.status)


def _name_taken(host: str, owner: Agent) -> str:
    return f"it reports as {host}, but {owner.url} already reports for that host"


def _may_replace(agent: Agent, owner: Agent, host: str, guids: frozenset[str]) -> bool:
    if not (owner.listed and agent.listed):
        return agent.listed
    if agent.is_named(host) != owner.is_named(host):
        return agent.is_named(host)
    same_machine = not owner.guids or not owner.guids.isdisjoint(guids)
    return not owner.up and (agent.is_named(host) or same_machine)
