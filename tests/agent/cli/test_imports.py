import subprocess
import sys

from railwatch.agent.cli.main import COMMANDS


def test_no_command_imports_aiohttp_to_start_or_to_ask_a_service():
    modules = ", ".join(f"railwatch.agent.cli.{name}" for name in (*COMMANDS, "remote", "running_agent"))
    script = f"import sys, {modules}; print('aiohttp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "False\n"
