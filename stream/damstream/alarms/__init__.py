"""Alarms: the rules that raise them, their sentences, their life cycle, and what operators can do about them."""

from damstream.alarms.judging import Scored
from damstream.alarms.spans import FitRules
from damstream.alarms.watch import Watch

__all__ = ["FitRules", "Scored", "Watch"]
