"""One page for a fault that strikes many nodes, and the alert that holds back their own."""

from railwatch.agent.cli.export import WEB_PAGE
from railwatch.agent.health.finding import Severity

from ..rules import ALERTING, HOST, PROBLEM, TEXT, record
from . import fabric, jobs, silence
from .alert import Alert, own_check
from .maintenance import PLANNED
from .sources import CHECKS
from .templates import line, listed, query

OUTBREAK = "host_check:railwatch_outbreak:start"
_NEW = "host_check:railwatch_problem:new"

_MINUTES = 5
_NODES = 5
_FLEET_WIDE_NODES = 2
_MOST_LABEL_SETS = 20  # each costs the annotations' queries

_WINDOW = _MINUTES * 60
_FLEET_WIDE = "|".join(c.name for c in CHECKS if c.fleet_wide and c.severity is Severity.CRITICAL)
_CRITICAL = f'{{severity="critical", host!="", drill="", check!~"{jobs.CHECKS}"}}'
# A dead switch has its own page, so the ports behind it make no outbreak.
_UNEXPLAINED = (
    f"({ALERTING}{_CRITICAL} unless "
    f'({ALERTING}{{check="port_down"}} and on ({HOST}, device) {fabric.STRANDED}))'
)

RULES = (
    record(
        _NEW,
        f"""
        topk by ({HOST}, check) (1, group without (severity, component, device, web, {TEXT}) {_UNEXPLAINED})
        unless on ({HOST}, check) (
          {PROBLEM}{_CRITICAL} offset {_MINUTES}m unless on ({HOST}, check) {PLANNED} offset {_MINUTES}m
        )
        unless on ({HOST}, check) {OUTBREAK}""",
    ),
    # A node stays in its outbreak, joins a recent one, or starts one with others. Old faults take no part,
    # so a fleet's usual broken nodes hide nothing. The start is rounded so that Prometheus replicas agree.
    record(
        OUTBREAK,
        f"""
        {OUTBREAK} and on ({HOST}, check) {_UNEXPLAINED}
        or {_NEW} * on (cluster, check) group_left ()
          max by (cluster, check) ({OUTBREAK} > time() - {2 * _WINDOW})
        or {_NEW} * (time() - time() % {_WINDOW}) and on (cluster, check) (
          count by (cluster, check) ({_NEW}) >= {_NODES}
          or count by (cluster, check) ({_NEW}{{check=~"{_FLEET_WIDE}"}}) >= {_FLEET_WIDE_NODES}
        )""",
    ),
)

_OUTBREAK = own_check(
    "outbreak",
    Severity.CRITICAL,
    title="One fault has struck many nodes at once",
    meaning=f"The same critical check began on {_NODES} nodes within {_MINUTES} minutes, "
    f"or on {_FLEET_WIDE_NODES} if its cause is usually shared. This page replaces theirs.",
    confirm=f"promtool query instant PROMETHEUS_URL {OUTBREAK}",
    action="Look for what the nodes share: a switch, a subnet manager, a power feed or a rollout. "
    "Then follow the runbook of the check that the page names.",
    clears="When the last of its nodes has recovered.",
)
_MEMBER = own_check(
    "outbreak_member",
    Severity.WARNING,
    title="This node's fault is part of an outbreak",
    meaning="The node's fault is part of an outbreak. This alert only inhibits the node's own page.",
    confirm="amtool alert query alertname=RailwatchOutbreak",
    action="Follow the outbreak's page.",
    clears="With the node's fault.",
)

# Template variables: the expressions for the outbreak's nodes, and for their alerts.
_DEFINED = (
    f"{{{{ $nodes := printf `({OUTBREAK}{{cluster=%q, check=%q}} == %s)` "
    "$labels.cluster $labels.check $labels.outbreak }}"
    f"{{{{ $alerts := printf `({ALERTING}{{check=%q}} and on ({HOST}) %s)` $labels.check $nodes }}}}"
)
_LABELLED = "unless vector(0)"  # leaves out the series that lacks the label
_WITH_EXAMPLE = '{{ with query $alerts }}{{ with sortByLabel "host" . | first }}'
# A job that the fault has killed is gone from its node, but its finding still names it.
_JOBS = query(
    f'group by (workload) (({silence.TENANTS}{{workload!=""}} and on ({HOST}) %s) '
    f'or label_replace(%s, "workload", "$1", "workloads", "([^,]+).*")) {_LABELLED}',
    "$nodes",
    "$alerts",
)
_NODES_ON_SWITCH = (
    "count by (switch) (group by (host, switch) "
    f'(label_replace(%s, "switch", "$1", "peer", "(.+?)(?: port [^ ]*)?"))) {_LABELLED}'
)
_SHARED = query(f"({_NODES_ON_SWITCH}) > 1", "$alerts")
_SHARED_BY_MOST = query(f"({_NODES_ON_SWITCH}) > %g / 2 > 1", "$alerts", "$value")
_COMMON_LEAVES = query(
    "group by (name) (railwatch_switch_info and on (cluster, group) label_replace(count by (cluster, leaf) "
    f"(group by ({HOST}, leaf) (railwatch_node_groups_info and on ({HOST}) %s)) == %g, "
    '"group", "$1", "leaf", "(.+)"))',
    "$nodes",
    "$value",
)

MEMBER = Alert(
    _MEMBER,
    OUTBREAK,
    "{{ $labels.host }}: {{ $labels.check }} is part of an outbreak",
    labels={"severity": "none"},
)
# One alert for each set of the site's labels, so that every team's route gets it. They share a notification.
PAGE = Alert(
    _OUTBREAK,
    f"""
    0 * topk by (cluster, check, outbreak) (
      {_MOST_LABEL_SETS}, count_values without (host, node) ("outbreak", {OUTBREAK})
    )
    + on (cluster, check, outbreak) group_left ()
      count_values by (cluster, check) ("outbreak", {OUTBREAK})""",
    "{{ $labels.check }} on {{ $value }} node{{ if gt $value 1.0 }}s{{ end }}",
    f"{_DEFINED}Nodes: {listed('query $nodes', 'host')}{line('Jobs', _JOBS, 'workload')}"
    f"{{{{ with {_SHARED} }}}}\nShared switches: {listed('.', 'switch')}"
    f"{{{{ else }}}}{line('Shared switches', _COMMON_LEAVES, 'name')}{{{{ end }}}}{_WITH_EXAMPLE}\n"
    "On {{ .Labels.host }}: {{ .Labels.summary }}{{ end }}{{ end }}",
    f"{_DEFINED}{{{{ with {_SHARED_BY_MOST} }}}}"
    f"Check the power and console of {listed('.', 'switch')} before any cable: most of these lead there."
    f"{{{{ else }}}}Look for what the nodes share.{_WITH_EXAMPLE} "
    "{{ .Labels.action }}{{ end }}{{ end }}{{ end }}",
    web_url=f"{_DEFINED}{_WITH_EXAMPLE}{{{{ $labels := .Labels }}}}{WEB_PAGE}/{{{{ end }}}}{{{{ end }}}}",
)
