"""What a tenant's job wrote: flight recorder dumps, RAS replies and NCCL's log."""

import json
import pickle

from fuzz.target import Target, as_file
from railwatch.agent.cli.job_records.logs import read_logs
from railwatch.agent.common.files import FormatError
from railwatch.agent.health.job_records import dump_diagnosis, ras_diagnosis
from railwatch.agent.health.job_records.dump import read_dump
from railwatch.agent.health.job_records.ras_reply import read_reply
from support.dumps import document, entry

GROUPS = {0: [0, 1, 2], 1: [0, 1]}
DUMP = document(
    GROUPS, [entry(0, 1, finished=True, frames=[]), entry(1, 1, "send 0->1", frames=[]), entry(0, 2)]
)
PEER = read_dump(json.dumps(DUMP).encode())
RAS_JSON = b"""OK
{"communicators": [{"hash": "0xa1", "size": 3, "ranks": [
 {"rank": 0, "host": "10.0.0.1", "pid": 7, "nvml_dev": 0, "status": {}, "collective_counts": {"Reduce": 3}},
 {"rank": 1, "host": "10.0.0.1", "pid": 8, "nvml_dev": 1, "status": {}, "collective_counts": {"Reduce": 2}}],
 "missing_ranks": [{"rank": 2, "host": "10.0.0.2", "pid": 9, "nvml_dev": 0
  "status": {"unresponsive": false, "considered_dead": false}}]}], "ras": {"timeouts_count": 0}}
"""
RAS_TEXT = b"""NCCL version 2.30.7
(total)   per node  per process    (total)  (total)
      1          3            1          3        3
    0         1         1         3         3         3   RUNNING  MISMATCH
Warnings
========
#0-0 (a1) MISMATCH
  Communicator ranks have different AllGather operation counts
  2 ranks have launched up to operation 641
  Rank 1 has launched up to operation 640 -- GPU 0 (NVML 1) managed by process 22 on node 10.0.0.1
"""
LOG = b"""a:7:8 [0] NCCL INFO Bootstrap: Using eth0:10.0.0.1<0>
a:7:8 [0] NCCL INFO comm 0x1 rank 0 nranks 2 cudaDev 0 nvmlDev 0 busId 1b000 commId 0x2 - Init COMPLETE
b:7:8 [0] net_ib.cc:1 NCCL WARN NET/IB: Got completion from peer 10.0.0.1<4> with status=12 hca mlx5_0
b:7:8 [0] net_ib.cc:1 NCCL WARN NET/IB : mlx5_0:1 Got async event : port error
"""


class RefusedError(Exception):
    """So that a ValueError of the diagnosis is not taken for the reader's refusal."""


def dumped(data):
    try:
        dump = read_dump(data)
    except ValueError as error:
        raise RefusedError(error) from None
    return dump_diagnosis.diagnose({0: dump, 1: PEER}, {}), dump_diagnosis.diagnose({0: dump}, {}, size=1)


def logged(data):
    log = read_logs([as_file(data)])
    return log.locations().located(log.diagnosis().culprits)


# A mutated pickle can take all the memory there is, which only the command's readers are limited against.
TARGETS = [
    Target(
        "dump",
        lambda data: dumped(data.lstrip(pickle.PROTO)),
        [json.dumps(DUMP).encode()],
        (RefusedError,),
    ),
    Target(
        "ras", lambda data: ras_diagnosis.diagnose([read_reply(data)]), [RAS_JSON, RAS_TEXT], (FormatError,)
    ),
    Target("log", logged, [LOG]),
]
