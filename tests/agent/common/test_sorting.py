import itertools

import pytest

from railwatch.agent.common.sorting import natural


@pytest.mark.parametrize(
    "ordered",
    [
        ["gpu", "gpu1", "gpu2", "gpu09", "gpu9", "gpu10", "gpu010a"],
        ["r1n2", "r1n10", "r2n1", "r10n1"],
        ["mlx5_2/1", "mlx5_2/2", "mlx5_10/1", "mlx5_bond_0/1"],
        ["0000:0a:00.0", "0000:19:00.0", "0000:1a:00.0", "0000:1a:00.1", "0000:c1:00.0", "10000:01:00.0"],
        ["root-0000:09", "root-0000:0a", "root-0000:16", "root-0000:a0", "root-000a:00", "root-0010:00"],
        ["pcie:switch-0000:2a:00.0", "pcie:switch-0000:30:00.0"],
        ["node2:9450", "node10:9450"],
    ],
    ids=lambda names: names[-1],
)
def test_numbers_count_by_value_and_pci_addresses_are_in_bus_order(ordered):
    for earlier, later in itertools.pairwise(ordered):
        assert natural(earlier) < natural(later)
