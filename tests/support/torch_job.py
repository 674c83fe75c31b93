"""Real PyTorch jobs on gloo that leave their flight recorder's dumps. PyTorch's own Python runs this.

    python torch_job.py FOLDER FAULT-SEED...

Each job gets a folder of that name, with pickle/, json/ and truth.json. The seed draws the job's size,
the order of its groups, the rank that breaks and the moment.
"""

import datetime
import itertools
import json
import multiprocessing
import os
import random
import signal
import sys
import threading
import time
from pathlib import Path

HEALTHY = (
    "finished",
    "working",  # dumped in full flight
)
FAULTS = (
    "freeze",  # the rank launches nothing more, and still dumps
    "timeout",  # the same, until the others' collectives time out
    "stop",
    "kill",
    "crash",  # killed, and each rank that fails for it dumps and exits too
)
STEPS = 4
WATCHDOG = 2.5  # seconds that a job hangs before it is dumped
FAILED = -1


def plan(seed):
    """Each step reduces within pairs, within halves, across the halves, and over the world."""
    draw = random.Random(seed)
    size = draw.choice([4, 6, 8])
    half = size // 2
    layers = [
        [[rank, rank + 1] for rank in range(0, size, 2)],
        [list(range(half)), list(range(half, size))],
        [[rank, rank + half] for rank in range(half)],
        [list(range(size))],
    ]
    draw.shuffle(layers)
    return size, layers, draw.randrange(size), draw.randrange(len(layers), STEPS * len(layers))


def work(folder, fault, seed, rank, begun):
    import torch
    import torch.distributed as dist

    signal.alarm(300)  # in case the parent is killed
    size, layers, victim, moment = plan(seed)
    recorder, failed = torch._C._distributed_c10d, threading.Event()

    def dump():
        while not (folder / "dump").exists() and not failed.wait(0.02):
            pass
        (folder / "pickle" / f"trace_{rank}").write_bytes(recorder._dump_fr_trace())
        (folder / "json" / f"rank{rank}.json").write_bytes(recorder._dump_fr_trace_json())
        (folder / f"dumped-{rank}").touch()
        if failed.is_set():
            os._exit(1)

    threading.Thread(target=dump).start()
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=size)
    groups = [
        (ranks, dist.new_group(ranks) if len(ranks) < size else dist.group.WORLD)
        for each in layers
        for ranks in each
    ]
    own = [group for ranks, group in groups if rank in ranks]
    try:
        for at, group in enumerate(itertools.cycle(own) if fault == "working" else own * STEPS):
            if (rank, at) == (victim, moment) and fault in FAULTS:
                if fault in ("stop", "kill", "crash"):
                    os.kill(os.getpid(), signal.SIGSTOP if fault == "stop" else signal.SIGKILL)
                break
            options = dist.AllreduceOptions()
            if fault == "timeout" and at >= moment:
                options.timeout = datetime.timedelta(seconds=WATCHDOG / 2)
            pending = group.allreduce([torch.ones(8)], options)
            begun[rank] = at + 1
            pending.wait()
    except RuntimeError:
        begun[rank] = FAILED
        if fault == "crash":
            failed.set()
    signal.pause()


def last_begun(fault, seed):
    """How many collectives each rank begins: all that can go on without the victim do."""
    size, layers, victim, moment = plan(seed)
    begun, going = [0] * size, set(range(size))
    for at, layer in enumerate(layers * STEPS):
        if at == moment and fault in FAULTS:
            going.discard(victim)
        for rank in going:
            begun[rank] = at + 1
        going = {rank for ranks in layer if going.issuperset(ranks) for rank in ranks}
    return begun


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def run(folder, fault, seed):
    size, _, victim, _ = plan(seed)
    for kind in ("pickle", "json"):
        (folder / kind).mkdir(parents=True)
    context = multiprocessing.get_context("fork")
    begun = context.Array("i", size, lock=False)
    ranks = [context.Process(target=work, args=(folder, fault, seed, rank, begun)) for rank in range(size)]
    try:
        for process in ranks:
            process.start()
        last = last_begun(fault, seed)
        until(lambda: all(now == FAILED or now >= end for now, end in zip(begun, last, strict=True)))
        if fault != "working":
            time.sleep(WATCHDOG)
        (folder / "dump").touch()
        gone = victim if fault in ("stop", "kill", "crash") else None
        until(lambda: all((folder / f"dumped-{rank}").exists() for rank in range(size) if rank != gone))
    finally:
        for process in filter(lambda each: each.pid, ranks):
            process.kill()
            process.join()
    (folder / "truth.json").write_text(json.dumps({"size": size, "culprits": [victim] * (fault in FAULTS)}))


if __name__ == "__main__":
    os.environ.update(TORCH_FR_BUFFER_SIZE="200", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    # Once, before the forks. A process's first pickled dump imports this, which stalls it for seconds.
    import torch._inductor.codecache  # noqa: F401

    for name in sys.argv[2:]:
        run(Path(sys.argv[1], name), name.split("-")[0], int(name.split("-")[1]))
