"""Runs the jobs over the faults with one policy. The queue is first come, first served, with no backfill."""

import heapq
from collections import defaultdict, deque
from dataclasses import dataclass, field
from math import inf

from .flows import Links, route
from .scenario import CABLE, COMMUNICATION, FULL_RATE, HOSTS, HOURS, RAILS, RESTART, Effect, Job

_REMEMBERED = 0.25  # hours of past traffic


@dataclass(eq=False)
class Run:
    job: Job
    work: float  # hours left, at full bandwidth
    queued: float
    waited: float = 0.0
    finished: float = HOURS
    hosts: list = field(default_factory=list)
    traffic: dict = field(default_factory=dict)
    ceiling: float = 0.0
    degraded: bool = False
    misplaced: bool = False  # its path was degraded when it started
    rate: float = 0.0  # of one host, on all its rails

    @property
    def pace(self):
        return 1 / (1 - COMMUNICATION + COMMUNICATION * FULL_RATE / self.rate)


class Cluster:
    def __init__(self, policy, faults, jobs):
        self.now = 0.0
        self._policy = policy
        self._runs = [Run(job, job.hours, job.arrival) for job in jobs]
        events = [(run.job.arrival, self._arrive, run) for run in self._runs]
        events += [(fault.start, self._break, fault) for fault in faults]
        events += [(fault.end, self._mend, fault) for fault in faults]
        # Latest first. Of events at one moment, a fault's start must be handled before its end.
        self._events = sorted(events, key=lambda event: (event[0], event[1] == self._mend), reverse=True)
        self._faults, self._links, self._down = [], Links([]), set()
        self._queue, self._running, self._idle = [], [], set(range(HOSTS))
        self._stale = False
        self._blocked = None  # the job that the policy has refused, until something changes
        self._totals = defaultdict(float)
        self._past = deque()  # (from, until, [(traffic, mean GB/s on a rail)])

    def run(self):
        while self.now < HOURS:
            self._settle()
            first = min(self._running, key=lambda run: run.work / run.pace, default=None)
            finish = self.now + first.work / first.pace if first else inf
            event = self._events[-1][0] if self._events else inf
            self._advance(min(finish, event, HOURS))
            if self.now == finish:
                self._stop(first)
                first.finished = self.now
            while self._events and self._events[-1][0] <= self.now:
                _, handle, subject = self._events.pop()
                handle(subject)
            self._schedule()
        return self._results()

    def carried(self):
        """GB/s on each link of one rail, if all jobs sent at this instant. Only the judge knows it."""
        self._settle()
        sent = defaultdict(float)
        for run in self._running:
            for link, amount in run.traffic.items():
                sent[link] += amount * run.rate / RAILS
        return sent

    def counted(self, start, end):
        """What counters that are read at these two times show: the mean GB/s, compute phases included."""
        sent = defaultdict(float)
        for since, until, flows in self._past:
            if (share := (min(until, end) - max(since, start)) / (end - start)) > 0:
                for traffic, rate in flows:
                    for link, amount in traffic.items():
                        sent[link] += amount * rate * share
        return sent

    @property
    def steady_since(self):
        return self._past[-1][0] if self._past else 0.0

    def _free(self):
        return self._idle - self._down - self._policy.drained

    def _arrive(self, run):
        heapq.heappush(self._queue, (run.job, run))

    def _break(self, fault):
        self._faults.append(fault)
        if fault.effect in (Effect.HOST_DOWN, Effect.CABLE_DOWN):
            for run in [run for run in self._running if fault.host in run.hosts]:
                self._totals["interrupted"] += 1
                self._interrupt(run, None)
        self._faults_changed()

    def _mend(self, fault):
        self._faults.remove(fault)
        self._faults_changed()

    def _faults_changed(self):
        self._links = Links(self._faults)
        self._down = {fault.host for fault in self._faults if fault.effect is Effect.HOST_DOWN}
        self._policy.notice(self._faults, self.now)
        self._blocked = None
        for run in self._running:
            self._rate(run)
        for run in [run for run in self._running if run.degraded]:
            if (hosts := self._policy.move(run.hosts, self._free(), self)) != run.hosts:
                self._interrupt(run, hosts)

    def _interrupt(self, run, hosts):
        self._stop(run)
        run.work = min(run.job.hours, run.work + RESTART)
        if hosts:
            self._start(run, hosts)
        else:
            run.queued = self.now
            self._arrive(run)

    def _schedule(self):
        if self._policy.review(self.now):
            self._blocked = None
        while self._queue:
            job, run = self._queue[0]
            free = self._free()
            if len(free) < job.hosts or self._blocked is run:
                return
            if not (hosts := self._policy.choose(free, job.hosts, self)):
                self._blocked = run
                return
            heapq.heappop(self._queue)
            run.waited += self.now - run.queued
            self._start(run, hosts)

    def _start(self, run, hosts):
        assert len(set(hosts)) == run.job.hosts
        assert self._free().issuperset(hosts)
        run.hosts, run.traffic = hosts, route(hosts, run.job.all_to_all)
        self._idle.difference_update(hosts)
        self._running.append(run)
        self._rate(run)
        run.misplaced = run.degraded

    def _stop(self, run):
        self._running.remove(run)
        self._idle.update(run.hosts)
        self._stale |= bool(run.traffic)
        self._blocked = None

    def _rate(self, run):
        run.ceiling, run.degraded = (
            self._links.ceiling(run.hosts),
            self._links.degraded(run.hosts, run.traffic),
        )
        run.rate = run.ceiling * RAILS
        self._stale |= bool(run.traffic)

    def _settle(self):
        if self._stale:
            crossing = [run for run in self._running if run.traffic]
            rates = self._links.share([(run.ceiling, run.traffic) for run in crossing])
            for run, rate in zip(crossing, rates, strict=True):
                run.rate = rate * RAILS
            self._stale = False

    def _advance(self, until):
        if until > self.now:
            # A step sends the same bytes however long it takes, so the mean rate goes with the pace.
            flows = [(run.traffic, run.pace * COMMUNICATION * CABLE) for run in self._running if run.traffic]
            self._past.append((self.now, until, flows))
            while self._past[0][1] < until - _REMEMBERED:
                self._past.popleft()
        hours, totals, self.now = until - self.now, self._totals, until
        for run in self._running:
            run.work = max(0.0, run.work - hours * run.pace)
            held = hours * run.job.hosts * RAILS
            totals["held"] += held
            totals["delivered"] += held * run.rate
            totals["degraded"] += held * run.degraded
            totals["misplaced"] += held * run.degraded * run.misplaced
        kept_out = self._idle.intersection(self._policy.drained | self._policy.refused) - self._down
        totals["drained"] += hours * RAILS * len(kept_out)

    def _results(self):
        """A job that is unfinished at the end counts up to the end."""
        for _, run in self._queue:
            run.waited += HOURS - run.queued
        waits, totals = [run.waited for run in self._runs], self._totals
        return {
            "bandwidth": totals["delivered"] / totals["held"],
            "degraded": totals["degraded"],
            "misplaced": totals["misplaced"],
            "drained": totals["drained"],
            "interrupted": totals["interrupted"],
            "wait": sum(waits) / len(waits),
            "turnaround": sum(run.finished - run.job.arrival for run in self._runs) / len(self._runs),
        }
