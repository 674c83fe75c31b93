import asyncio
import sys

import psutil
import pytest

from railwatch.collectors.common import program
from railwatch.collectors.common.errors import CollectorError, NotPresentError
from railwatch.collectors.fabric.periodic import Periodic
from support.waiting import eventually


def python(code, *arguments, deadline=60):
    return program.run(sys.executable, ["-c", code, *arguments], deadline, 1 << 20)


async def test_arguments_stay_text_and_errors_are_made_fit_to_show():
    code = "import sys; print(sys.argv[1]); sys.stderr.write('a\\x1bb\\n' + 'x' * 10**6); sys.exit(3)"
    assert await python(code, "$(id); *") == (3, b"$(id); *\n", ["a?b", "x" * 200])


async def test_a_missing_program_is_absent():
    with pytest.raises(NotPresentError, match="no-such-program is not installed"):
        await program.run("no-such-program", [], 1, 1)


async def test_a_program_that_may_not_be_run_is_not_called_missing(tmp_path, monkeypatch):
    (tmp_path / "guarded-program").touch(0o644)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(NotPresentError, match=f"^this user may not run {tmp_path}/guarded-program$"):
        await program.run("guarded-program", [], 1, 1)


async def test_endless_output_is_cut_off():
    with pytest.raises(CollectorError, match="printed more than 1048576 bytes"):
        await python("while True: print('x' * 9999)")


async def test_a_program_that_hangs_is_ended():
    with pytest.raises(CollectorError, match=r"did not finish within 0\.2 s"):
        await python("import signal; signal.pause()", deadline=0.2)


async def test_cancelling_ends_the_program_and_its_children(tmp_path):
    ids = tmp_path / "ids"
    code = (
        "import os, signal, sys; os.fork(); print(os.getpid(), file=open(sys.argv[1], 'a')); signal.pause()"
    )
    task = asyncio.create_task(python(code, str(ids)))
    await eventually(lambda: ids.exists() and len(ids.read_text().split()) == 2)
    processes = [psutil.Process(int(each)) for each in ids.read_text().split()]
    task.cancel()
    await asyncio.wait([task])

    def ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    await eventually(lambda: all(map(ended, processes)))


async def test_a_reading_that_fails_is_told_and_the_next_can_be_hurried():
    answers = iter([None, "second"])

    async def read():
        if answer := next(answers):
            return answer
        raise CollectorError("no answer")

    periodic = Periodic(read, interval=86400, least_pause=0)
    outcomes = aiter(periodic)
    first = await anext(outcomes)
    periodic.soon()
    second = await anext(outcomes)
    assert [(each.reading, each.failure) for each in (first, second)] == [(None, "no answer"), ("second", "")]
    await outcomes.aclose()
