"""The tables of checks. A table that is added here gets its alerts and runbooks."""

from railwatch.agent.health.cluster.checks import FABRIC_CHECKS
from railwatch.agent.health.node import checks

NODE_CHECKS = (*checks.CHECKS.values(),)
CHECKS = (*NODE_CHECKS, *FABRIC_CHECKS.values())
