import pytest

from railwatch.agent.cli.main import exit_status


@pytest.fixture
def run(capsys, command):
    """Runs the module's `command` in this process, and returns its status, output and errors."""

    def run(*arguments):
        status = exit_status(lambda: command(list(map(str, arguments)), standalone_mode=False))
        return status, *capsys.readouterr()

    return run
