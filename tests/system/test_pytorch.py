"""`railwatch diagnose --dumps` on real PyTorch jobs. benchmarks/diagnose.py runs more seeds."""

import json
import subprocess

import pytest

from railwatch.agent.cli.job_records.dumps import from_dumps
from support import needs, torch_job

JOBS = ("finished-1", "working-2", "freeze-2", "timeout-3", "stop-1", "kill-3", "crash-4")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    python = needs.program(str(needs.RIGS / "torch/bin/python"))
    folder = tmp_path_factory.mktemp("gloo")
    done = subprocess.run([python, torch_job.__file__, folder, *JOBS], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.mark.timeout(600)
@pytest.mark.parametrize("form", ["pickle", "json"])
@pytest.mark.parametrize("job", JOBS)
def test_exactly_the_broken_rank_is_named(folder, job, form):
    truth = json.loads((folder / job / "truth.json").read_text())
    diagnosis = from_dumps(folder / job / form, size=None)
    assert [each.rank for each in diagnosis.culprits] == truth["culprits"]
    assert (diagnosis.verdict == "stalled") == bool(truth["culprits"])
