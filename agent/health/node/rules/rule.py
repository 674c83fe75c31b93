"""What the monitor asks of a rule."""

from abc import ABC, abstractmethod

from ...engine.counter_windows import WindowsByDevice
from ...thresholds import Thresholds
from ..context import EvaluationContext, RuleResult


class Rule(ABC):
    """Judges some of the checks. It is made anew at each boot."""

    # Its last verdict is reused until one of these is read again, or the graph or the latches change.
    parts: tuple[str, ...] = ()

    def __init__(self, thresholds: Thresholds) -> None:
        self.thresholds = thresholds
        self.meters = WindowsByDevice()

    @abstractmethod
    def look(self, moment: EvaluationContext, verdict: RuleResult) -> None: ...
