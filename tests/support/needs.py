"""What a test needs from outside the repository. Each helper skips the test when the thing is absent."""

import os
import shutil
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
RIGS = REPOSITORY / ".rigs"  # what .ci/ unpacks rather than installs
SHARED_DATA = REPOSITORY.parent / "shared" / "data"
NO_CAPTURES = "the real captures in ../shared/data are absent"


def program(name):
    search = os.pathsep.join([str(RIGS / "bin"), os.environ.get("PATH", ""), "/usr/sbin", "/sbin"])
    return shutil.which(name, path=search) or pytest.skip(f"{name} is not installed; .ci/run installs it")


def shared(relative):
    if not SHARED_DATA.is_dir():
        pytest.skip(NO_CAPTURES)
    return SHARED_DATA / relative


def root(reason):
    if os.geteuid() != 0:
        pytest.skip(f"needs root {reason}")
