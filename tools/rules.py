"""What the rules for alerts and those for dashboards share."""

from textwrap import dedent

Rule = dict[str, object]

TARGET = "cluster, job, instance"
HOST = "cluster, host"
IDENTITY = f"{HOST}, check, component"  # of a problem
ADDRESS = "job, instance, pod"  # these say where a service is just now, so no alert has them
TEXT = "part, serial, peer, summary, confirm, action, workloads"  # may change while a problem stands

# One series for each target, whatever happens: a duplicate would fail a join for the whole fleet.
AGENTS = f"topk by ({TARGET}) (1, railwatch_agent_info)"

LAST_SEEN = "instance:railwatch_agent:last_seen"
REACHABLE = "host:railwatch_agent:up"
PROBLEM = "component:railwatch_problem:since"
ALERTING = "component:railwatch_problem:alerting"  # those that are not planned


def expression(text: str) -> str:
    return dedent(text).strip()


def record(name: str, expr: str, /, **labels: str) -> Rule:
    return {"record": name, "expr": expression(expr)} | ({"labels": labels} if labels else {})
