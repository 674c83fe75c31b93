"""Real values in a check's commands, in place of the words in capitals."""

import re
import shlex
from collections.abc import Mapping

PLACEHOLDER = re.compile(
    r"\b(GPU|ADAPTER|PORT|ADDRESS|SWITCH|FAR_SWITCH|FAR_PORT|HOST|JOB|AGENT_URL|CLUSTER_URL|PROMETHEUS_URL)\b"
)

Values = Mapping[str, str | None]


def filled_command(command: str, values: Values) -> str | None:
    """None if a value is not known. Each is quoted for the shell."""
    if not all(values.get(name) for name in PLACEHOLDER.findall(command)):
        return None
    return PLACEHOLDER.sub(lambda found: shlex.quote(str(values[found[0]])), command)


def filled_action(action: str, values: Values) -> str:
    """Its commands are what stands in backticks."""
    return re.sub(r"`.+?`", lambda found: filled_command(found[0], values) or found[0], action)
