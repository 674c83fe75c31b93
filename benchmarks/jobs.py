"""How well stalled and slow jobs are found, on simulated jobs.

    .venv/bin/python benchmarks/jobs.py [--runs 200] [--jobs 100] [--days 7] [--seed 3000000]

Each run is a training job that hangs or slows after 20 minutes to 3 hours, and is followed for 20 minutes
more. The healthy week has so many jobs at all times, each of 2 hours to 7 days. In both, a job's hosts have
an agent restart once a day and an unrelated warning. Samples go to the real meters, grouping and monitor,
every 10 s; while a job of the healthy week trains or idles, as means of six.
Seeds below 3,000,000 were for tuning.
"""

import argparse
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from random import Random
from statistics import median
from typing import NamedTuple

from railwatch.agent.health.finding import Finding, Severity
from railwatch.agent.health.jobs.checks import SLOW, STALLED
from railwatch.agent.health.jobs.grouping import JobMembers
from railwatch.agent.health.jobs.job import PathFault
from railwatch.agent.health.jobs.meter import ActivityMeter, GpuUse
from railwatch.agent.health.jobs.monitor import JobMonitor
from railwatch.agent.health.jobs.node import TALKS
from railwatch.agent.health.thresholds import parse_thresholds
from railwatch.agent.simulator.phases import DAY, HOUR, MINUTE, Shape, log_uniform
from railwatch.agent.simulator.scripted_job import HANGS, SLOWDOWNS, Injection, ScriptedJob, Trouble

JOB = "slurm:812"
INTERVAL, AGENT_TIMEOUT, FOLLOWED, AIM = 10, 30, 20 * MINUTE, 2 * MINUTE
MACHINES = {"dgx-h100": 8, "dgx-a100": 8, "gb200": 4, "roce-l40s": 4}
MIX = {"data-parallel": 50, "pipeline": 20, "notebook": 15, "inference": 15}
UNEVENTFUL = ("training", "idle")
CABLE_CHECKS = {Trouble.PULLED_CABLE: "port_down", Trouble.SLOW_CABLE: "port_slow"}


class Alert(NamedTuple):
    time: float
    check: str
    host: str | None
    phase: str


def fault(check, host, since):
    where = {"component": "cable:mlx5_0/1", "device": "mlx5_0", "summary": "", "action": ""}
    return PathFault(f"host{host}", Finding(check=check, severity=Severity.WARNING, since=since, **where))


def draw(random, kind, needs_network=False):
    machine = random.choice(list(MACHINES))
    gpus = MACHINES[machine]
    if kind == "notebook":
        return machine, Shape(1, random.choice((1, 2)))
    if kind == "inference":
        return machine, random.choice((Shape(1, 1), Shape(1, 2), Shape(1, gpus), Shape(2, gpus)))
    return machine, Shape(random.choice((2, 2, 4, 8) if needs_network else (1, 1, 2, 2, 4, 8)), gpus)


def watch(kind, machine, shape, seed, seconds, thresholds, injection=None) -> Iterator[Alert]:
    """Each finding as it is raised."""
    job, random = ScriptedJob(kind, machine, shape, seed, injection), Random(f"agents {seed}")
    members, monitor, meters, reported, raised = JobMembers(), JobMonitor(thresholds), {}, {}, set()
    faults = [fault("port_errors", random.randrange(shape.hosts), random.uniform(-DAY, seconds))]
    down = (random.randrange(shape.hosts), start := random.expovariate(1 / DAY), start + 90)
    dead, names, now = None, [f"gpu{number}" for number in range(shape.gpus)], 0.0
    if injection and injection.trouble in CABLE_CHECKS:
        faults.append(
            fault(CABLE_CHECKS[injection.trouble], injection.rank // shape.gpus, injection.start + 1)
        )
    if injection and injection.trouble is Trouble.DEAD_HOST:
        dead = injection.rank // shape.gpus
    while now < seconds:
        merged = 6 if not injection and job.phase_end - now > MINUTE and job.phase.name in UNEVENTFUL else 1
        now += merged * INTERVAL
        sensors = job.sample(now, merged)
        if now > down[2]:
            down = (random.randrange(shape.hosts), start := now + random.expovariate(1 / DAY), start + 90)
        for host in range(shape.hosts):
            if host == dead and now >= injection.start:
                if now >= injection.start + AGENT_TIMEOUT:
                    members.silence(f"host{host}", now, timed_out=True)
            elif host == down[0] and now >= down[1]:
                meters.pop(host, None)
                members.silence(f"host{host}", now)
            else:
                uneven = host in reported and reported[host].uneven  # the state file keeps this much
                meter = meters[host] = meters.get(host) or ActivityMeter(JOB, thresholds, now, uneven)
                uses = dict(zip(names, map(GpuUse._make, sensors[host * shape.gpus :]), strict=False))
                local = meter.network < TALKS and machine != "gb200"
                activity = meter.update(uses, now, machine, job.model.limit_watts, local)
                if activity is not reported.get(host):
                    reported[host] = activity
                    members.update(f"host{host}", [activity], now)
        standing = [each for each in faults if each.finding.since <= now]
        monitor.assess(members.jobs({}, {}, now), lambda _, standing=standing: standing, now, now)
        for each in monitor.findings:
            if each.check not in raised:
                yield Alert(now, each.check, each.culprit_host, job.phase.name)
        raised = {each.check for each in monitor.findings}


def troubled_run(trouble, seed, thresholds):
    """The first right alert, timed from the onset; the host that it should name; the wrong alerts."""
    random = Random(f"run {seed}")
    kind = random.choices(("data-parallel", "pipeline"), (MIX["data-parallel"], MIX["pipeline"]))[0]
    alone = trouble in (Trouble.DEAD_RANK, Trouble.FROZEN_ON_CPU, Trouble.FROZEN_IN_KERNEL, Trouble.SLOW_GPU)
    machine, shape = draw(random, kind, needs_network=not alone)
    start, rank = random.uniform(20 * MINUTE, 3 * HOUR), random.randrange(shape.ranks)
    injection = Injection(trouble, start, rank, random.uniform(0.4, 0.7))
    alerts = list(watch(kind, machine, shape, seed, start + FOLLOWED, thresholds, injection))
    wanted = STALLED if trouble in HANGS else SLOW
    right = [each for each in alerts if each.check == wanted and each.time > start]
    found = right[0]._replace(time=right[0].time - start) if right else None
    return found, f"host{rank // shape.gpus}", len(alerts) - bool(right)


def score(name, troubles, runs, seed, thresholds):
    results = defaultdict(list)
    for number in range(runs):
        trouble = troubles[number % len(troubles)]
        results[trouble].append(troubled_run(trouble, seed + number, thresholds))
    results[f"all {name}"] = every = [result for each in results.values() for result in each]
    print(f"\n{'':28} runs found in 2 min  median s  worst s  host: right  unknown  wrong")
    for row, each in results.items():
        found = [(alert, host) for alert, host, _ in each if alert]
        times = [alert.time for alert, _ in found] or [float("nan")]
        right, unknown = (sum(a.host == (host if named else None) for a, host in found) for named in (1, 0))
        print(
            f"{row:28} {len(each):4} {len(found):5} {sum(t <= AIM for t in times):8} {median(times):9.0f} "
            f"{max(times):8.0f} {right:12} {unknown:8} {len(found) - right - unknown:6}"
        )
    true, false = sum(bool(alert) for alert, _, _ in every), sum(wrong for _, _, wrong in every)
    print(f"precision {true / max(true + false, 1):.3f}, recall {true / runs:.3f}")


def healthy(jobs, days, seed, thresholds):
    kinds = [kind for kind, share in MIX.items() for _ in range(share)]
    alerts, started = Counter(), 0
    for slot in range(jobs):
        random, left, kind = Random(f"slot {seed + slot}"), days * DAY, kinds[slot * len(kinds) // jobs]
        while left > 0:
            seconds, started = min(log_uniform(random, 2 * HOUR, 7 * DAY), left), started + 1
            for each in watch(kind, *draw(random, kind), random.getrandbits(64), seconds, thresholds):
                alerts[each.check, kind, each.phase] += 1
            left -= seconds
        print(f"{slot + 1} of {jobs} done, {alerts.total()} alerts", end="\r", file=sys.stderr)
    print(f"\n{alerts.total()} alerts in {days:g} healthy days of {jobs} jobs at a time, {started} in all")
    for (check, kind, phase), count in alerts.most_common():
        print(f"{count:5} {check}: {kind}, {phase}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=200, help="of hangs, and as many of slowdowns")
    parser.add_argument("--jobs", type=int, default=100, help="healthy ones at a time")
    parser.add_argument("--days", type=float, default=7)
    parser.add_argument("--seed", type=int, default=3_000_000)
    parser.add_argument("--threshold", action="append", default=[], metavar="NAME=VALUE")
    options = parser.parse_args()
    thresholds = parse_thresholds(options.threshold)
    if options.runs:
        score("hangs", HANGS, options.runs, options.seed, thresholds)
        score("slowdowns", SLOWDOWNS, options.runs, options.seed + options.runs, thresholds)
    if options.jobs:
        healthy(options.jobs, options.days, options.seed, thresholds)
    print(f"\n{time.process_time():.0f} CPU seconds")


if __name__ == "__main__":
    main()
