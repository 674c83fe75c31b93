"""What the monitor asks of a rule."""

from abc import ABC, abstractmethod

from ...engine.counter_windows import WindowsByDevice
from ...engine.observation import Outcomes
from ...thresholds import Thresholds
from ..context import EvaluationContext


class Rule(ABC):
    """Judges some of the checks. It is made anew at each boot."""

    # Its last result is reused until one of these is read again, or the graph or the latches change.
    parts: tuple[str, ...] = ()

    def __init__(self, thresholds: Thresholds) -> None:
        self.thresholds = thresholds
        self.windows = WindowsByDevice()

    @abstractmethod
    def evaluate(self, context: EvaluationContext) -> Outcomes: ...
