"""One node's links. NVLink panels sum by GPU, so that they also work with --fold-nvlinks."""

from ..rules import PROBLEM
from .board import BANDWIDTH, EXPECTED, FULL_RATE, NODE, ONE_NODE, THIS_HOST, Board, rate
from .panels import Column, Panel, graph, node_graph, table, timeline

_PORT = "{{device}}/{{port}}"
_DRAWN = f'{NODE}, kind!="socket"'
_BIT_ERRORS = f'railwatch_nvlink_bit_error_ratio{{{NODE}, type="effective"}}'


def _share(scope: str) -> str:
    return f"{BANDWIDTH}{{{scope}}} / {EXPECTED}{{{scope}}}"


def _labelled(expr: str, label: str, text: str, source: str = "id", pattern: str = "(.*)") -> str:
    return f'label_replace({expr}, "{label}", "{text}", "{source}", "{pattern}")'


def _first_of(*ways: str) -> str:
    return "\nor on (id) ".join(ways)


def _troubled(severity: str) -> str:
    return f'{PROBLEM}{{{THIS_HOST}, severity="{severity}"}}'


def _coloured(expr: str, colour: str, word: str) -> str:
    return _labelled(_labelled(expr, "color", colour), "secondarystat", word)


def _drawn(expr: str) -> str:
    """A cable starts at its adapter, since no series ties a port to one."""
    return _labelled(_labelled(expr, "id", "$1", "component"), "source", "$1", "source", "(.+)/[0-9]+")


_LINKS = _drawn(f"({BANDWIDTH}{{{_DRAWN}}} or {EXPECTED}{{{_DRAWN}}})")
_GIGABYTES = _drawn(f"round({BANDWIDTH}{{{_DRAWN}}} / 1e9)")
_KNOWN = _labelled(
    f'count_values by (id, component, source, target) ("mainstat", {_GIGABYTES})',
    "mainstat",
    "$1 GB/s",
    "mainstat",
)
_EDGES = _first_of(
    _coloured(f"{_KNOWN} and on (component) {BANDWIDTH}{{{_DRAWN}}} == 0", "red", "down"),
    _coloured(
        f"{_KNOWN} and on (component) ({_share(_DRAWN)} < {FULL_RATE} or {PROBLEM}{{{THIS_HOST}}})",
        "orange",
        "degraded",
    ),
    _coloured(_KNOWN, "green", "up"),
    _coloured(f"group by (id, source, target) ({_LINKS})", "gray", "unknown"),
)
_ENDS = " or ".join(f"group by (id) ({_labelled(_LINKS, 'id', '$1', end)})" for end in ("source", "target"))
_VERTICES = _first_of(
    *(
        _coloured(
            f"({_ENDS}) and on (id) {_labelled(_troubled(severity), 'id', '$1', 'device')}", colour, severity
        )
        for severity, colour in (("critical", "red"), ("warning", "orange"))
    ),
    _labelled(_ENDS, "color", "gray"),
)


def _rising(counter: str) -> str:
    return f"{rate(counter, NODE)} > 0"


def _errors(own: str, total: str, labels: str) -> str:
    """A total rises at once. The series that name the link or the counter take over a minute later."""
    return f"{_rising(own)} or on ({labels}) {_rising(total)}"


def _ports(title: str, about: str, unit: str, metric: str) -> Panel:
    return graph(title, about, unit, {_PORT: rate(metric, NODE)})


def cable_panels() -> list[Panel]:
    share = _share(f'{NODE}, kind="cable"')
    return [
        timeline(
            "Cables",
            "Each port's rate against what it should be. A port that never had a cable is left out.",
            {_PORT: f"min by (device, port) (({share} > bool 0) + ({share} >= bool {FULL_RATE}))"},
            {0: ("Down", "red"), 1: ("Slow", "orange"), 2: ("Up", "green")},
        ),
        _ports(
            "Sent by port",
            "The rails of one job should be level.",
            "Bps",
            "railwatch_infiniband_transmit_bytes_total",
        ),
    ]


def _nvlinks(title: str, metric: str) -> Panel:
    return graph(
        title, "All of a GPU's links.", "Bps", {"gpu{{gpu}}": f"sum by (gpu) ({rate(metric, NODE)})"}
    )


BOARD = Board(
    "links",
    "NVLink and InfiniBand",
    "One node's link graph, NVLinks and RDMA ports.",
    {
        "Link graph": [
            [
                node_graph(
                    "Links now",
                    "PCIe links, NVLinks and cables. Point at a link for its bandwidth and state.",
                    nodes=_labelled(_VERTICES, "title", "$1"),
                    edges=_EDGES,
                )
            ],
            [
                table(
                    "Links, weakest first",
                    "What each link can carry now, against what it should.",
                    _share(NODE),
                    {
                        "component": "Link",
                        "source": "From",
                        "target": "To",
                        "Value": Column("Of expected", "percentunit"),
                    },
                    sort="Value",
                ),
                table(
                    "Each GPU's adapter",
                    "The rail that a GPU uses, and the class of the PCIe path to it.",
                    f"railwatch_gpu_adapter_affinity_info{{{NODE}}}",
                    {"gpu": "GPU", "device": "Adapter", "path": "Path", "gpudirect": "GPUDirect"},
                    sort="gpu",
                ),
            ],
        ],
        "NVLink": [
            [
                graph(
                    "NVLinks working",
                    "Up or asleep. GPUs of one model should agree.",
                    "none",
                    {"gpu{{gpu}}": f'sum by (gpu) (railwatch_gpu_nvlinks{{{NODE}, state!="down"}})'},
                ),
                _nvlinks("NVLink sent", "railwatch_nvlink_transmit_bytes_total"),
                _nvlinks("NVLink received", "railwatch_nvlink_receive_bytes_total"),
            ],
            [
                graph(
                    "NVLink errors",
                    "By link, or by GPU where links are folded.",
                    "cps",
                    {
                        "gpu{{gpu}} {{link}} {{counter}}": _errors(
                            "railwatch_nvlink_errors_total",
                            "railwatch_gpu_nvlink_errors_total",
                            "gpu, counter",
                        )
                    },
                    empty="No errors",
                ),
                graph(
                    "NVLink bit error ratio",
                    "The effective ratio of each GPU's worst link. NVLink 5 and later.",
                    "sci",
                    {"gpu{{gpu}}": f"max by (gpu) ({_BIT_ERRORS})"},
                ),
            ],
        ],
        "InfiniBand and RoCE": [
            [
                *cable_panels(),
                _ports(
                    "Received by port", "Data received.", "Bps", "railwatch_infiniband_receive_bytes_total"
                ),
            ],
            [
                graph(
                    "Port errors",
                    "By counter file. A counter at its ceiling shows nothing here, and raises a warning.",
                    "cps",
                    {
                        _PORT + " {{counter}}": _errors(
                            "railwatch_infiniband_errors_total",
                            "railwatch_infiniband_port_errors_total",
                            "device, port",
                        )
                    },
                    empty="No errors",
                ),
                _ports(
                    "InfiniBand congestion",
                    "Ticks in which a port had data to send and no credit.",
                    "cps",
                    "railwatch_infiniband_transmit_wait_ticks_total",
                ),
                graph(
                    "RoCE congestion",
                    "Congestion marks and notices, and pause frames received.",
                    "cps",
                    {
                        _PORT + " {{counter}}": _rising("railwatch_infiniband_congestion_events_total"),
                        "{{interface}} pauses": _rising("railwatch_network_receive_pause_frames_total"),
                    },
                    empty="None",
                ),
            ],
        ],
    },
    ONE_NODE,
)
