"""A site's configuration, resolved: defaults applied and spreadsheets read. It is stored as JSON."""

from functools import cached_property
from typing import Literal

from msgspec import Struct


class _Part(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Bounds(_Part):
    warning_low: float | None = None
    warning_high: float | None = None
    critical_low: float | None = None
    critical_high: float | None = None


class Channel(_Part, kw_only=True):
    """What loads and points have in common."""

    id: str
    unit: str = ""
    limit: Bounds = Bounds()
    rate: Bounds = Bounds()  # in units a day; a fall is negative
    rate_window: str | None = None  # the span that a rate is taken over: 1h for a load and 1d for a point if not set
    resolution: float | None = None  # found from the readings if not set
    cadence: str | None = None  # the same
    response: str | None = None  # what to do about an alarm, in the site's own words


class Load(Channel, kw_only=True):
    role: str  # reservoir_level, air_temperature, rainfall, tailwater_level, or a name of the site's own


class Point(Channel, kw_only=True):
    quantity: str
    position: tuple[float, float, float] | None = None
    foundation_distance: float | None = None
    importance: float = 1.0


class ModelSettings(_Part):
    """`pipeline = "paper"` gives the RCM paper: equation 5, ISODATA-GMM groups and Swamy's estimator."""

    pipeline: Literal["default", "paper"] = "default"
    regions: Literal["npa", "tsda-kmeans", "tsda-gmm", "isodata-gmm", "one", "none"] = "npa"
    region_count: int | None = None
    region_prior: tuple[float, ...] | None = None
    refit_every: str = "30d"
    regroup_every: str = "180d"
    load_wait: str = "30s"
    outlook_days: tuple[int, ...] = (1, 7, 30)


class AlarmSettings(_Part):
    response: dict[str, str] = {}  # by kind of alarm, where a channel has no text of its own


class Site(_Part, kw_only=True, dict=True):
    id: str
    structure: Literal["arch", "gravity", "embankment"]
    timezone: str = "UTC"
    loads: tuple[Load, ...] = ()
    points: tuple[Point, ...] = ()
    model: ModelSettings = ModelSettings()
    alarms: AlarmSettings = AlarmSettings()

    @cached_property
    def channels(self) -> tuple[Channel, ...]:
        """Loads, then points. `Readings.channel` indexes this."""
        return (*self.loads, *self.points)

    @cached_property
    def index(self) -> dict[str, int]:
        return {channel.id: number for number, channel in enumerate(self.channels)}
