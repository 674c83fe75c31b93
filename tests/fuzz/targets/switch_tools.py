"""What smpquery, lldpctl and ibqueryerrors print, and the port that they are told to use."""

from fuzz.readings import is_sound
from fuzz.target import Target, text
from railwatch.collectors.common.errors import CollectorError
from railwatch.collectors.fabric.diags import Subnet, parse_counters
from railwatch.collectors.neighbours.answers import parse_lldp, parse_node_description, parse_node_info

SMPQUERY = b"""\
NodeType:........................Switch
Guid:............................0x0002c90400000000
LocalPort:.......................17
Node Description:..........................leaf 3
"""
LLDP = b"""{"lldp": {"interface": [
 {"eth0": {"chassis": {"leaf-3": {"id": {"type": "mac", "value": "02:01"},
                                  "capability": [{"type": "Bridge", "enabled": true}]}},
           "port": {"id": {"type": "mac", "value": "02:00"}, "descr": "swp1"}}},
 {"eth1": {"chassis": {"id": {"value": "02:02"}}, "port": {"id": {"type": "ifname", "value": "Eth1/17"}}}}
]}}"""
COUNTERS = b"""\
Errors for 0x2c90400000000 "leaf-r0"
   GUID 0x2c90400000000 port 5: [PortXmitData == 123456 (482.250KB)] [PortRcvData == 128 (512.000B)]
   GUID 0x2c90400000000 port 6: [SymbolErrorCounter == 1234] [PortXmitWait == 5000000000 (4.657G)]
"""


def reads_back_and_is_no_flag(subnet):
    assert Subnet.parse(str(subnet)) == subnet
    assert not any(value.startswith("-") for value in subnet.arguments[1::2])


TARGETS = [
    Target(
        "smpquery",
        lambda data: (parse_node_info(data), parse_node_description(data)),
        seeds=[SMPQUERY],
        regressions=[b"Guid:." + b" " * 1_000_000 + b"x"],  # quadratic work would outlast the test's timeout
        invariant=is_sound,
    ),
    Target("lldpctl", lambda data: list(parse_lldp(data).values()), [LLDP], (CollectorError,), is_sound),
    Target("ibqueryerrors", lambda data: parse_counters(data, data), seeds=[COUNTERS], invariant=is_sound),
    Target(
        "subnet",
        lambda data: Subnet.parse(text(data)),
        seeds=[b"auto", b"mlx5_0/1", b"ibp24s0"],
        refusals=(ValueError,),
        invariant=reads_back_and_is_no_flag,
    ),
]
