"""Alarms. Each rule is one module in `rules`, written to the interface in `rule`; `site_alarms` runs them all."""

from damstream.alarms.judging import Scored
from damstream.alarms.site_alarms import SiteAlarms

__all__ = ["Scored", "SiteAlarms"]
