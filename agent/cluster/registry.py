"""Which agent speaks for which host, and whether it is believed."""

import logging

from msgspec.structs import replace
from yarl import URL

from ...collectors.common.clock import Clock
from ..common.http import InvalidResponseError
from ..metrics.cluster.snapshot import AgentState, AgentStatus
from ..protocol import WATCHED
from ..topology.words import printable
from .answers import HostUpdate, port_guids, read_news
from .state import ClusterState
from .view import Target

_LONGEST_DETAIL = 300

_log = logging.getLogger(__name__)


class Agent:
    """One target's standing."""

    def __init__(self, target: Target, now: float) -> None:
        self.target = target
        self.status = AgentStatus(url=target.url, host=target.host, state=AgentState.PENDING, since=now)
        self.listed = True  # False once no source names it
        self.tags: dict[str, str] = {}  # of the documents that the fleet has from it
        self.host: str | None = None  # the host that it speaks for, or did until it fell silent
        self.guids: frozenset[str] = frozenset()

    @property
    def up(self) -> bool:
        return self.status.state is AgentState.UP

    def is_named(self, host: str) -> bool:
        """Whether its source, or its own address, says that it is this host's."""
        if self.target.host:
            return self.target.host == host
        address, name = URL(self.target.url).host or "", host.lower()
        return name in (address, address.partition(".")[0]) or address == name.partition(".")[0]


class TargetRegistry:
    def __init__(self, hosts: ClusterState, clock: Clock) -> None:
        self.agents: dict[Target, Agent] = {}
        self._hosts = hosts
        self._clock = clock
        self._speakers: dict[str, Agent] = {}  # by host
        self._holders: dict[str, Agent] = {}  # by port GUID, of agents that are up
        self._orphans: dict[str, float] = {}  # hosts whose agent is no longer listed, and since when

    def add(self, target: Target) -> Agent:
        agent = self.agents[target] = Agent(target, self._clock.wall())
        return agent

    def remove(self, agent: Agent) -> None:
        """Its host stays, as unknown: a dead node leaves Kubernetes's endpoints too."""
        agent.listed = False
        self._disbelieve(agent)
        if agent.host:
            self._orphans[agent.host] = self._clock.monotonic()
        del self.agents[agent.target]
        self._hosts.update_agent(replace(agent.status, detail=""))

    def forget_orphans(self, older_than: float) -> None:
        now = self._clock.monotonic()
        for host in [host for host, since in self._orphans.items() if now - since >= older_than]:
            self._forget(host)

    def receive(self, agent: Agent, body: bytes) -> None:
        """Take in the body of an agent's /v1/changes, or refuse all of it."""
        try:
            self._accept(agent, read_news(body))
        except InvalidResponseError as error:
            self.fail(agent, AgentState.REFUSED, str(error))
        except Exception as error:
            # A graph that is stranger than the checks foresaw must cost one host, and not the service.
            if agent.status.state is not AgentState.REFUSED:
                _log.exception("cannot use the answer of %s; please report it", agent.target.url)
            self.fail(agent, AgentState.REFUSED, f"its documents raised {type(error).__name__}")

    def fail(self, agent: Agent, state: AgentState, detail: str) -> None:
        self._disbelieve(agent)
        self._set_state(agent, state, printable(detail[:_LONGEST_DETAIL]))

    def statuses(self) -> tuple[AgentStatus, ...]:
        return tuple(agent.status for agent in self.agents.values() if agent.listed)

    def _accept(self, agent: Agent, news: HostUpdate) -> None:
        if (not agent.up or news.host != agent.host) and len(news.tags) < len(WATCHED):
            missing = next(name for name in WATCHED if name not in news.tags)
            raise InvalidResponseError(f"its first answer as {news.host} lacks the {missing} document")
        guids = port_guids(news.graph) if news.graph else agent.guids
        self._check_claims(agent, news.host, guids)
        if agent.host not in (None, news.host):
            self._forget(str(agent.host))  # else one that kept changing its name would fill the fleet
        if (speaker := self._speakers.get(news.host, agent)) is not agent:
            speaker.host = None
            if speaker.up:
                self.fail(speaker, AgentState.REFUSED, _spoken_for(news.host, agent))
        self._speakers[news.host], agent.host = agent, news.host
        self._orphans.pop(news.host, None)
        self._hold(agent, guids)
        agent.tags |= news.tags
        self._hosts.update_host(news)
        self._set_state(agent, AgentState.UP, "")

    def _check_claims(self, agent: Agent, host: str, guids: frozenset[str]) -> None:
        if agent.target.host not in (None, host):
            raise InvalidResponseError(
                f"it calls itself {host}, not {agent.target.host}; set its --node-name"
            )
        speaker = self._speakers.get(host, agent)
        if speaker is not agent and not _may_replace(agent, speaker, host, guids):
            raise InvalidResponseError(_spoken_for(host, speaker))
        for guid in sorted(guids):
            if (holder := self._holders.get(guid, agent)) not in (agent, speaker):
                raise InvalidResponseError(f"it claims the port GUID {guid}, which {holder.host} has")

    def _hold(self, agent: Agent, guids: frozenset[str]) -> None:
        self._release(agent)
        agent.guids = guids
        self._holders |= dict.fromkeys(guids, agent)

    def _release(self, agent: Agent) -> None:
        for guid in agent.guids:
            if self._holders.get(guid) is agent:
                del self._holders[guid]

    def _disbelieve(self, agent: Agent) -> None:
        if agent.host and agent.tags:
            self._hosts.silence(agent.host)
        agent.tags = {}
        self._release(agent)

    def _forget(self, host: str) -> None:
        self._speakers.pop(host).host = None
        self._orphans.pop(host, None)
        self._hosts.forget(host)

    def _set_state(self, agent: Agent, state: AgentState, detail: str) -> None:
        last, host = agent.status, agent.host or agent.target.host
        if state is not last.state and (last.state, state) != (AgentState.PENDING, AgentState.UP):
            level = logging.INFO if state is AgentState.UP or not agent.listed else logging.WARNING
            _log.log(level, "agent %s is %s%s", last.url, state, detail and f": {detail}")
        since = last.since if state is last.state else self._clock.wall()
        agent.status = AgentStatus(url=last.url, host=host, state=state, since=since, detail=detail)
        if (detail or last.detail) and agent.status != last:
            self._hosts.update_agent(agent.status)


def _spoken_for(host: str, speaker: Agent) -> str:
    return f"it calls itself {host}, and {speaker.target.url} speaks for that host"


def _may_replace(agent: Agent, speaker: Agent, host: str, guids: frozenset[str]) -> bool:
    if not (speaker.listed and agent.listed):
        return agent.listed
    if agent.is_named(host) != speaker.is_named(host):
        return agent.is_named(host)
    same_machine = not speaker.guids or not speaker.guids.isdisjoint(guids)
    return not speaker.up and (agent.is_named(host) or same_machine)
