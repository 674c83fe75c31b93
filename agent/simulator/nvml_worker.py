"""The real NVML worker on the stand-in library: `python -m ...nvml_worker STATE_DIR [worker's arguments]`."""

import sys
from pathlib import Path

import pynvml

from ...collectors.nvml import worker
from .nvml.library import SimulatedNvml

if __name__ == "__main__":
    pynvml.nvmlLib = SimulatedNvml(Path(sys.argv[1]))
    worker.main([f"--dev={Path(sys.argv[1]).with_name('dev')}", *sys.argv[2:]])
