"""Which simulated hosts can take a scenario."""

from ....collectors.common.errors import InputError
from ...simulator import targets
from ...simulator.faults import FAULTS
from ...topology.cluster.hostlists import expand
from ..scenario import Scenario
from .faults import CLUSTER_DOWN, DRAINED, OF_AGENT, OF_FABRIC, OTLP_DOWN, SILENCED, host_faults, is_of_host
from .plan import WHOLE, Plan, PlannedHost, rails
from .subnet import SimulatedSubnet


def check_fault(text: str, plan: Plan) -> None:
    """Raises InputError unless the fleet has somewhere to inject it."""
    name, known = text.partition(":")[0], (*FAULTS, *OF_AGENT, *OF_FABRIC, CLUSTER_DOWN)
    if name not in known and not name.startswith("xid"):
        raise targets.unknown("fault", name, known)
    if name in OF_FABRIC:
        SimulatedSubnet({host.name: dict.fromkeys(rails(host.machine), 1) for host in plan.hosts}).parse(text)
    elif name in (CLUSTER_DOWN, DRAINED, SILENCED):
        if text != name:
            raise InputError(f"the fault {name} takes no target")
    elif not any(_fits(host, text) for host in plan.hosts):
        host_faults(WHOLE, text)


def check_hosts(text: str, listed: str, plan: Plan) -> None:
    """Raises InputError or ValueError unless the fault can be injected on each host of the list."""
    if not is_of_host(text) or text.partition(":")[0] in (OTLP_DOWN, SILENCED):
        raise InputError("this fault takes no hosts")
    machines = {host.name: host.machine for host in plan.hosts}
    for name in expand(listed):
        if name not in machines:
            raise targets.unknown("simulated host", name, machines)
        host_faults(machines[name], text)


def eligible_hosts(scenario: Scenario, plan: Plan) -> list[str]:
    """Hosts with a job, since some faults show only under load. Raises InputError if there is none."""
    names = [host.name for host in plan.hosts]
    if scenario.host and scenario.host not in names:
        raise targets.unknown("simulated host", scenario.host, names)
    wanted = [
        host for host in plan.hosts if (host.name == scenario.host if scenario.host else host.load == "busy")
    ]
    fitting = [host for host in wanted if all(_fits(host, text) for text in scenario.simulated_faults)]
    if not fitting:
        raise InputError(f"these faults do not all fit {scenario.host or 'one simulated host'}")
    chosen = [host.name for host in fitting if host.machine == WHOLE] or [host.name for host in fitting]
    return chosen[-1:] if pushes_otlp(scenario) else chosen


def pushes_otlp(scenario: Scenario) -> bool:
    return any(text.partition(":")[0] == OTLP_DOWN for text in scenario.simulated_faults)


def _fits(host: PlannedHost, text: str) -> bool:
    try:
        return not is_of_host(text) or bool(host_faults(host.machine, text))
    except InputError:
        return False
