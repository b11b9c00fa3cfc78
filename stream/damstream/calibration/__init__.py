"""From raw values to a channel's own: when they arrive, and again when the site file has changed."""

from damstream.calibration.formula import raw_of
from damstream.calibration.recalibration import needs_recalibration, recalibrate

__all__ = ["needs_recalibration", "raw_of", "recalibrate"]
