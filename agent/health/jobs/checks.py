"""The checks of a job. They speak of no node, so they are in no node's report, and can drain none."""

from collections.abc import Mapping

from ..engine.check import Area, Check, Effect
from ..finding import Severity

STALLED, SLOW = "job_stalled", "job_slow_host"
_DIAGNOSE = "railwatch diagnose --cluster CLUSTER_URL JOB"

# fmt: off
_TABLE = (
    Check(STALLED, Area.WORKLOADS, Severity.CRITICAL, Effect.NONE, "A job is stalled",
          "Its GPUs are busy, but their power, tensor activity and traffic have been far below usual for "
          "longer than a checkpoint or a late batch explains.",
          _DIAGNOSE,
          "Tell the job's owner. If a part is named, restart the job without it. If not, save the ranks' "
          "stacks or flight recorder dumps before the restart, for `railwatch diagnose --dumps`.",
          "As soon as one of its GPUs works again, or the job ends.", inhibits=(SLOW,), over_time=True),
    Check(SLOW, Area.WORKLOADS, Severity.WARNING, Effect.NONE, "A part of a job holds the rest back",
          "A host or GPU has a lower clock, activity or traffic than the rest of its job, or the job "
          "slowed down when a link on its path became degraded.",
          _DIAGNOSE,
          "Look at the named host's power limits, cooling, CPU load and links. Most slow jobs have sound "
          "hardware, so test the node before you drain it.",
          "When it has matched the others for `sustained`, or when the job ends.", over_time=True),
)
# fmt: on
JOB_CHECKS: Mapping[str, Check] = {check.name: check for check in _TABLE}
