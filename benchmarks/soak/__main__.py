"""Run the real agent through days of faults on a simulated node, and fail unless it stays the same size.

.venv/bin/python -m benchmarks.soak [--samples 20000] [-- AGENT_FLAG...]
"""

import argparse
import itertools
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from railwatch.agent.simulator.simulation import Simulation
from support.kubelet import SimulatedKubelet

from .agent_under_test import AgentUnderTest, SoakError, running
from .clock import SharedClock
from .fault_injector import FaultInjector
from .readings import MEASURES, Reading, grown_types, growths

MACHINE = "h100-mig"
INTERVAL, SCRAPE_INTERVAL = 10, 15
LONGEST_CALM = 100  # samples at a round's end, in which the node is repaired
SHORT_HANG = "--hang-timeout=3s"  # a hang is timed in real seconds, and no fault here lasts many
LEAST_ROUND = 20
FOLLOWED = ("/v1/topology", "/v1/findings", "/v1/workloads")
REQUEST_EVERY = 25
REQUESTS = (
    lambda agent: agent.ask("/otlp/v1/metrics"),
    lambda agent: agent.ask("/v1/placements", b'{"gpus": 2}'),
    lambda agent: agent.ask("/v1/vitals"),
    lambda agent: agent.ask("/v1/changes"),
    lambda agent: agent.ask("/v1/load"),
    AgentUnderTest.abandon_poll,
)
_SETTLING_TRIES, _SETTLING_PAUSE = 5, 0.2


class Soak:
    def __init__(self, simulation: Simulation, clock: SharedClock, agent: AgentUnderTest) -> None:
        self.samples = 0
        self._simulation, self._clock, self._agent = simulation, clock, agent
        self._requests = itertools.cycle(REQUESTS)
        for path in FOLLOWED:
            agent.follow(path)

    def play_round(self, injector: FaultInjector, faulty: int, calm: int) -> Reading:
        for sample in range(faulty):
            injector.step(sample)
            self._step()
        injector.repair()
        for sample in range(calm):
            if sample == calm // 2:
                injector.fill_with_pods()
            self._step()
        for (
            request
        ) in REQUESTS:  # so that each route's cache holds the repaired node, whenever it was last asked
            request(self._agent)
        self._check_recovery()
        return self._settled_reading()

    def _step(self) -> None:
        self._clock.advance(INTERVAL)
        self._simulation.refresh()
        self._agent.sample()
        self.samples += 1
        if self._clock.monotonic() % SCRAPE_INTERVAL < INTERVAL:
            self._agent.scrape()
        if self.samples % REQUEST_EVERY == 0:
            next(self._requests)(self._agent)

    def _check_recovery(self) -> None:
        """An agent that has stopped sampling would be flat too."""
        lines = self._agent.metrics()
        gpus = sum(line.startswith("railwatch_gpu_up{") and line.endswith(" 1") for line in lines)
        if gpus != len(self._simulation.machine.gpus):
            raise SoakError(f"the node is repaired, yet only {gpus} GPUs read up")
        for line in lines:
            if line.startswith("railwatch_collector_state{") and ('"failed"' in line or '"stale"' in line):
                raise SoakError(f"the node is repaired, yet {line}")
        if not any('pod="train-' in line for line in lines):
            raise SoakError("no series names a pod")
        if "Traceback" in (log := self._agent.log.read_text()):
            raise SoakError(f"the agent logged a crash:\n{log[log.index('Traceback') :][:3000]}")

    def _settled_reading(self) -> Reading:
        """The least of several, since a thread or a connection may be on its way out."""
        readings = []
        for _ in range(_SETTLING_TRIES):
            time.sleep(_SETTLING_PAUSE)
            readings.append(self._agent.read())
        least = {name: min(reading.figures[name] for reading in readings) for name in MEASURES}
        return readings[-1]._replace(figures=least)


def soak(folder: Path, options: argparse.Namespace) -> list[Reading]:
    length = options.samples // options.rounds
    calm = min(length // 2, LONGEST_CALM)
    clock, readings = SharedClock(folder / "clock"), []
    with (
        Simulation(MACHINE, folder / "machine", clock=clock, seed=options.seed) as simulation,
        SimulatedKubelet(folder / "kubelet.sock") as kubelet,
        running(folder, [f"--node-name={simulation.hostname}", SHORT_HANG, *options.flags]) as agent,
    ):
        run = Soak(simulation, clock, agent)
        injector = FaultInjector(simulation, kubelet, agent, options.seed, length - calm)
        headings = ["Samples", "Hours", *(measure.heading for measure in MEASURES.values())]
        _print_row(headings, headings)
        for number in range(options.rounds):
            # A worker that is replaced all the time could leak unseen.
            injector.begin_round(spare_worker=number >= options.rounds // 2)
            readings.append(reading := run.play_round(injector, length - calm, calm))
            figures = [f"{reading.figures[name]:,.{each.decimals}f}" for name, each in MEASURES.items()]
            _print_row([f"{run.samples:,}", f"{clock.monotonic() / 3600:.1f}", *figures], headings)
        done = {**injector.done, "scrapes": agent.requests["/metrics"]}
        done["other requests"] = agent.requests.total() - done["scrapes"]
        print(f"Simulated {MACHINE}:", ", ".join(f"{count:,} {what}" for what, count in done.items()))
    return readings


def _print_row(cells: list[str], headings: list[str]) -> None:
    print(
        *(cell.rjust(len(heading)) for cell, heading in zip(cells, headings, strict=True)),
        sep="  ",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--samples", type=int, default=20_000, help=f"each is {INTERVAL} simulated seconds")
    parser.add_argument("--rounds", type=int, default=10, help="the agent is measured after each")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("flags", nargs="*", metavar="AGENT_FLAG", help="such as --compat=dcgm-exporter")
    options = parser.parse_args()
    if options.rounds < 2 or options.samples < LEAST_ROUND * options.rounds:
        parser.error(f"it takes at least 2 rounds of {LEAST_ROUND} samples")
    began = time.monotonic()
    try:
        with tempfile.TemporaryDirectory(prefix="railwatch-soak-") as folder:
            readings = soak(Path(folder), options)
    except SoakError as error:
        sys.exit(f"FAILED: {error}")
    if grown := list(growths(readings)):
        sys.exit(f"FAILED: {'; '.join(grown)}\nThe agent's types that grew most: {grown_types(readings)}")
    print(f"Flat. It took {time.monotonic() - began:,.0f} s.")


if __name__ == "__main__":
    main()
