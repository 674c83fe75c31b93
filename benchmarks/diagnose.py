"""`railwatch diagnose --dumps` on a large made-up job, or on many real ones. See docs/diagnose.md.

.venv/bin/python benchmarks/diagnose.py scale --ranks 4096
.venv/bin/python benchmarks/diagnose.py gloo --seeds 20
"""

import argparse
import contextlib
import json
import pickle
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from railwatch.agent.cli.job_records.dumps import from_dumps
from support import dumps, needs, torch_job

DIAGNOSE = [Path(sys.executable).with_name("railwatch"), "diagnose", "--format=json", "--dumps"]


def write_job(folder, ranks, entries, victim):
    """Each step reduces within hosts of 8, then along each rail, then over the world."""
    steps, world = entries // 3, list(range(ranks))
    past = [dumps.entry(kind, step, finished=True) for step in range(1, steps) for kind in (1, 2, 0)]
    for rank in world:
        host, rail = divmod(rank, 8)
        names = {0: 0, 1: 1 + host, 2: ranks + rail}
        groups = {0: world, names[1]: world[8 * host : 8 * host + 8], names[2]: world[rail::8]}
        held = {1: host == victim // 8, 2: True, 0: True}
        own = past + [dumps.entry(kind, steps, finished=not held[kind]) for kind in held if rank != victim]
        labels = {kind: (str(name), "undefined") for kind, name in names.items()}
        for each in own:
            each["process_group"] = labels[each["pg_id"]]
        (folder / f"trace_{rank}").write_bytes(pickle.dumps(dumps.document(groups, own), 2))


def scale(folder, options):
    victim = random.Random(1).randrange(options.ranks)
    write_job(folder, options.ranks, options.entries, victim)
    size = sum(path.stat().st_size for path in folder.iterdir())
    began, peak = time.monotonic(), 0
    with psutil.Popen([*DIAGNOSE, folder], stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children()]))
            time.sleep(0.25)  # listing the children reads all of /proc, on the readers' cores
        named = [each["rank"] for each in json.load(process.stdout)["culprits"]]
    wall, usage = time.monotonic() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"{options.ranks} dumps, {size >> 20} MiB: named {named}, and rank {victim} was frozen")
    print(f"{wall:.1f} s; {usage.ru_utime + usage.ru_stime:.1f} s of CPU; {peak >> 20} MiB in all processes")


def gloo(folder, options):
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    kinds = (*torch_job.FAULTS, *torch_job.HEALTHY)
    jobs = [f"{kind}-{seed}" for kind in kinds for seed in seeds]
    python = needs.RIGS / "torch/bin/python"
    subprocess.run([python, torch_job.__file__, folder, *jobs], check=True, capture_output=True)
    right = Counter()
    for job in jobs:
        truth = json.loads((folder / job / "truth.json").read_text())
        for size in (None, truth["size"]):
            answer = from_dumps(folder / job / "pickle", size)
            named = [each.rank for each in answer.culprits]
            right[job.partition("-")[0], bool(size)] += named == truth["culprits"]
            if named != truth["culprits"]:
                print(
                    f"{job}, --ranks {size}: {answer.verdict}, {named}; the truth is {truth}", file=sys.stderr
                )
    print(f"| Job | Right, of {len(seeds)} | With --ranks |\n|---|---|---|")
    for kind in kinds:
        print(f"| {kind} | {right[kind, False]} | {right[kind, True]} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    large = commands.add_parser("scale", help="time and memory")
    large.add_argument("--ranks", type=int, default=4096)
    large.add_argument("--entries", type=int, default=2000, help="in each dump")
    large.set_defaults(run=scale)
    real = commands.add_parser("gloo", help="accuracy; needs .ci/install-pytorch")
    real.add_argument("--seeds", type=int, default=20)
    real.add_argument("--first-seed", type=int, default=101)
    real.set_defaults(run=gloo)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        options.run(Path(folder), options)


if __name__ == "__main__":
    main()
