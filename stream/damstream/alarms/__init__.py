"""Alarms: the rules that raise them, their sentences, their life cycle, and what operators can do about them."""

from damstream.alarms.judging import Scored
from damstream.alarms.site_alarms import SiteAlarms
from damstream.alarms.spans import FitRules

__all__ = ["FitRules", "Scored", "SiteAlarms"]
