"""The real NVML worker on the stand-in library: `python -m ...nvml_worker STATE_DIR [worker's arguments]`."""

import sys
from pathlib import Path

from ...collectors.nvml import worker

if __name__ == "__main__":
    pynvml = worker.import_pynvml()
    from .nvml.library import SimulatedNvml

    vars(pynvml)["nvmlLib"] = SimulatedNvml(Path(sys.argv[1]))
    worker.main([f"--dev={Path(sys.argv[1]).with_name('dev')}", *sys.argv[2:]])
