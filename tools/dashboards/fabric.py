"""The switch fabric, as the cluster service sees it."""

from railwatch.agent.health.cluster.checks import FABRIC_CHECKS

from .board import FLEET, Board, deduplicated
from .panels import Column, graph, stat, table
from .problems import NODE_COLUMN, problem_table


def _named(expr: str) -> str:
    one_name = f"topk by (cluster, switch) (1, railwatch_switch_info{{{FLEET}}})"
    return f"({expr})\n* on (cluster, switch) group_left (name, tier, group) {one_name}"


_UP = deduplicated("switch_up", "switch", aggregate="min")
_CAPACITY = deduplicated("switch_uplink_bandwidth_bytes_per_second", "switch")
_EXPECTED = deduplicated("switch_uplink_expected_bandwidth_bytes_per_second", "switch")
_LOAD = deduplicated("switch_uplink_load_bytes_per_second", "switch")  # the busier direction
_SCORE = deduplicated("node_score", "host", aggregate="min")
_SWITCH_COLUMNS: dict[str, Column | str] = {
    "name": "Switch",
    "tier": Column("Tier", width=70),
    "group": "Group",
}


def _links(states: str) -> str:
    selected = deduplicated("switch_links", "state", f'state=~"{states}"')
    return f"sum({selected})"


BOARD = Board(
    "fabric",
    "Fabric",
    "Switches, the links between them, their load, and how good each node is for a large job.",
    {
        "What is broken": [
            [
                stat("Switches", "Those that are known to work.", f"sum({_UP})"),
                stat(
                    "Switches down",
                    "Missing from the scan, or dark to all their hosts.",
                    f"sum(1 - {_UP})",
                    alarm="red",
                ),
                stat(
                    "Links down",
                    "Between switches, those of dead switches included.",
                    _links("down|failed"),
                    alarm="red",
                ),
                stat("Links degraded", "Slow, erroring, or just back.", _links("degraded"), alarm="orange"),
                stat(
                    "Links unknown",
                    "The last scan was incomplete, and lacked them.",
                    _links("unknown"),
                    alarm="purple",
                ),
                stat(
                    "Sources failing",
                    "Scans, counter readings and lists of agents that could not be read.",
                    f"sum(1 - {deduplicated('cluster_source_up', 'source', aggregate='min')})",
                    alarm="orange",
                ),
            ],
            [problem_table(f'{FLEET}, check=~"{"|".join(FABRIC_CHECKS)}"', hosts=False, height=8)],
            [
                table(
                    "Switches short of uplink bandwidth",
                    "What a switch's links to the tier above can carry, as a share of what they should.",
                    _named(f"{_CAPACITY} / {_EXPECTED} < 1"),
                    _SWITCH_COLUMNS | {"Value": Column("Left", "percentunit", 90)},
                    sort="Value",
                    empty="Every uplink is at full rate",
                ),
                table(
                    "Links that are not up",
                    "Each is named by the GUID and port of its two ends.",
                    _named(deduplicated("switch_link_impaired_info", "link, switch, state")),
                    {"name": "Lower switch", "state": Column("State", width=100), "link": "Link"},
                    sort="name",
                    empty="Every link is up",
                ),
            ],
        ],
        "Load": [
            [
                graph(
                    "Busiest uplinks",
                    "The ten switches whose uplinks are fullest, in their busier direction.",
                    "percentunit",
                    {"{{name}}": f"topk(10, {_named(f'{_LOAD} / ({_CAPACITY} > 0)')})"},
                    empty="Switch counters are not read",
                ),
                graph(
                    "Traffic leaving each tier",
                    "What switches send to the tier above. Traffic that stays within a leaf is not in it.",
                    "Bps",
                    {
                        "tier {{tier}}": "sum by (tier) ("
                        + _named(
                            deduplicated("switch_uplink_load_bytes_per_second", "switch", 'direction="up"')
                        )
                        + ")"
                    },
                    empty="Switch counters are not read",
                ),
            ],
        ],
        "Room for jobs": [
            [
                table(
                    "Lowest scores",
                    "How good a node is for a job of many nodes. 100 is healthy.",
                    f"bottomk(20, {_SCORE})",
                    {"host": NODE_COLUMN, "Value": "Score"},
                    sort="Value",
                ),
                table(
                    "Free GPUs by leaf group",
                    "A job that fits in one group crosses no spine.",
                    f"sum by (cluster, leaf) ({deduplicated('node_free_gpus', 'host')}\n"
                    f"* on (cluster, host) group_left (leaf) "
                    f"topk by (cluster, host) (1, railwatch_node_groups_info{{{FLEET}}}))",
                    {"leaf": "Group", "Value": "Free GPUs"},
                    sort="-Value",
                ),
                graph(
                    "Agents",
                    "As the cluster service finds them.",
                    "none",
                    {"{{state}}": f"sum by (state) ({deduplicated('cluster_agents', 'state')})"},
                    stacked=True,
                ),
            ],
        ],
    },
)
