import contextlib

import pynvml
import pytest

from railwatch.agent.simulator.nvml.library import SimulatedNvml
from railwatch.agent.simulator.simulation import Simulation
from railwatch.collectors.common.clock import ManualClock


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def simulate(tmp_path, clock, monkeypatch):
    """Starts a simulation, with its stand-in beneath this process's pynvml."""
    with contextlib.ExitStack() as stack:

        def start(machine="dgx-h100", **options):
            simulation = stack.enter_context(Simulation(machine, tmp_path, clock=clock, **options))
            monkeypatch.setattr(pynvml, "nvmlLib", SimulatedNvml(tmp_path / "nvml"))
            monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
            pynvml.nvmlInit()
            return simulation

        yield start
