"""What dcgmi diag, nccl-tests, nvbandwidth and perftest print."""

import math

import msgspec

from fuzz.target import Target
from railwatch.agent.health.verification import Verification
from railwatch.agent.node.verify.judge import Standards
from railwatch.agent.node.verify.saved import judge_saved
from railwatch.collectors.common.errors import InputError
from support.load_tools import dcgm_output, dcgm_warning, nccl_output, nvbandwidth_output

SEEDS = {
    "dcgm": [dcgm_output(2, pcie=(1, "Fail", dcgm_warning("slow", 30, 13, 4)))],
    "nccl": [nccl_output(480, gpus=2)],
    "nvbandwidth": [nvbandwidth_output(["0000:18:00.0", "0000:2a:00.0", "0000:3a:00.0"])],
    "perftest": [
        "RDMA_Write BW Test\nDevice : mlx5_0\n"
        "#bytes #iterations BW peak[MB/sec] BW average[MB/sec]\n8 20 1.5 1.4 0.1\n",
        "#bytes #iterations t_min[usec] t_max[usec] t_typical[usec]\n2 1000 1.1 3.4 1.2 1.2\n",
        '{\nDevice: "mlx5_0",\nMsgSize: 4096,\nBW_average: 3.2,\nMsgRate: 0.1,\n}',
    ],
}


def can_be_stored(result):
    assert msgspec.json.decode(msgspec.json.encode(result), type=Verification) == result
    assert all(math.isfinite(each.value) for step in result.steps for each in step.measurements)


TARGETS = [
    Target(
        name,
        lambda data: judge_saved([(data, "log")], Standards({"busbw": 1})),
        seeds=[seed.encode() for seed in seeds],
        refusals=(InputError,),
        invariant=can_be_stored,
    )
    for name, seeds in SEEDS.items()
]
