"""Adapters' ports that have been slow from the first scan on, told by the other ports of their switch."""

from collections import Counter, defaultdict

from .scan_results import ScanResults, is_part_of_switch

_SDR_LANE = 2.5e9 / 8  # every link starts at this speed, and stays there if it can train to no other
_FEWEST_PEERS = 2


def expected_of_ports(sightings: ScanResults) -> dict[str, float]:
    """By GUID, the bandwidth of each such port were its lanes as fast as two thirds of the others'.

    One switch often has hosts of several kinds. So fewer lanes are no fault, nor lanes of half the speed,
    nor a speed that a second port has too, unless that is SDR.
    """
    lanes: dict[str, dict[str, float]] = defaultdict(dict)  # by switch and port, the speed of one
    for guid, sighting in sightings.ports.items():
        port = sighting.seen
        if port.switch and port.bandwidth and port.width and not is_part_of_switch(port):
            lanes[port.switch][guid] = port.bandwidth / port.width
    expected = {}
    for speeds in lanes.values():
        trained = Counter(speed for speed in speeds.values() if speed != _SDR_LANE)
        usual = max(trained, key=lambda speed: (trained[speed], speed), default=0.0)
        for guid, speed in speeds.items():
            others = trained.total() - trained[speed]
            agreed = trained[usual] >= max(_FEWEST_PEERS, 2 * others / 3)
            if agreed and 2 * speed < usual and trained[speed] <= 1:
                sighting = sightings.ports[guid]
                lanes_built = 2 if sighting.seen.width == 2 else 4
                expected[guid] = max(sighting.best, usual * lanes_built)
    return expected
