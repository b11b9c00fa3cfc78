"""A site's configuration, resolved: defaults applied and spreadsheets read. It is stored as JSON."""

from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import PurePath
from typing import Literal

from msgspec import Struct, structs

from damstream.clock import FOREVER, NEVER
from damstream.errors import InputError

SETTING = "under [files] or [[layouts]] in the site file"  # how a message says where a key of `FileSettings` goes


class _Part(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Bounds(_Part, frozen=True):
    """Each is a number or, in a limit, a formula."""

    warning_low: float | str | None = None
    warning_high: float | str | None = None
    critical_low: float | str | None = None
    critical_high: float | str | None = None

    @property
    def formulas(self) -> dict[str, str]:
        return {name: bound for name in self.__struct_fields__ if isinstance(bound := getattr(self, name), str)}


class Calibration(_Part, frozen=True):
    """value = offset + scale × (gauge_factor × polynomial(R − zero_reading) + thermal_factor × (T − zero_temperature))

    R is the raw reading, in digits (Hz² / 1000) for a vibrating wire. T is the value of `temperature_channel`.
    """

    scale: float = 1.0
    offset: float = 0.0
    polynomial: tuple[float, ...] = (0.0, 1.0)  # the constant term first
    gauge_factor: float = 1.0
    zero_reading: float = 0.0
    hertz: bool = False  # the channel carries a frequency, to be turned into digits
    temperature_channel: str | None = None
    thermal_factor: float = 0.0
    zero_temperature: float = 0.0

    @property
    def tells_readings_apart(self) -> bool:
        return bool(self.scale and self.gauge_factor and any(self.polynomial[1:]))


class Feed(_Part, frozen=True):
    """Where a channel's values come from and how they are read, from `since` until its next feed."""

    since: int = NEVER
    channel: str | None = None  # the column, field or name in the input: the id if not set, nothing if empty
    device: str | None = None
    calibration: Calibration | None = None
    valid: tuple[float | None, float | None] = (None, None)
    dry_level: float | None = None
    missing: tuple[float, ...] = ()  # besides the codes that every logger uses

    @property
    def thermometer(self) -> str | None:
        return self.calibration.temperature_channel if self.calibration else None


class Channel(_Part, frozen=True, kw_only=True):
    """What loads and points have in common."""

    id: str
    was: tuple[str, ...] = ()  # earlier ids
    retired: int = FOREVER  # from this time on it is not read or judged
    unit: str = ""
    mislabelled: str | None = None  # an earlier `unit` that was the wrong label for the right numbers
    formula: str | None = None  # which makes its readings from those of other channels
    within: str = "1d"  # readings that are this far apart are never put into its formula together
    limit: Bounds = Bounds()
    rate: Bounds = Bounds()  # in units a day; a fall is negative
    rate_window: str | None = None  # the span that a rate is taken over: 1h for a load and 1d for a point if not set
    resolution: float | None = None  # found from the readings if not set
    cadence: str | None = None  # the same
    response: str | None = None  # what to do about an alarm, in the site's own words
    feeds: tuple[Feed, ...] = (Feed(),)  # in time order

    def feed_at(self, time: int) -> Feed:
        return next((feed for feed in reversed(self.feeds) if feed.since <= time), self.feeds[0])


class Load(Channel, frozen=True, kw_only=True):
    role: str  # reservoir_level, air_temperature, rainfall, tailwater_level, or a name of the site's own


class Point(Channel, frozen=True, kw_only=True):
    quantity: str
    position: tuple[float, float, float] | None = None
    foundation_distance: float | None = None
    importance: float = 1.0


class ModelSettings(_Part, frozen=True):
    """`pipeline = "paper"` gives the RCM paper: equation 5, ISODATA-GMM groups and Swamy's estimator."""

    pipeline: Literal["default", "paper"] = "default"
    regions: Literal["npa", "tsda-kmeans", "tsda-gmm", "isodata-gmm", "one", "none"] = "npa"
    region_count: int | None = None
    region_prior: tuple[float, ...] | None = None
    refit_every: str = "30d"
    regroup_every: str = "180d"
    load_wait: str = "30s"
    outlook_days: tuple[int, ...] = (1, 7, 30)


class AlarmSettings(_Part, frozen=True):
    response: dict[str, str] = {}  # by kind of alarm, where a channel has no text of its own


class FileSettings(_Part, frozen=True):
    """How the site's files are written, where that cannot be seen from them."""

    time: tuple[str, ...] = ()  # names of columns
    point: tuple[str, ...] = ()
    value: tuple[str, ...] = ()
    status: tuple[str, ...] = ()
    note: tuple[str, ...] = ()
    device: tuple[str, ...] = ()
    unit: tuple[str, ...] = ()
    zone: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()  # "*" for the whole table
    dry: tuple[str, ...] = ()  # words in a status column, or in place of a value
    not_read: tuple[str, ...] = ()
    measured: tuple[str, ...] = ()
    above: tuple[str, ...] = ()  # the water is over the top of what can be read
    below: tuple[str, ...] = ()
    bad: tuple[str, ...] = ()  # flags of values that their source has found wrong
    date_order: Literal["day-first", "month-first", "year-first"] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    clock: Literal["hours", "hhmm", "hhmmss", "hh.mm", "days"] | None = None  # a time of day that is a number
    timezone: str | None = None  # in place of the site's
    units: dict[str, str] = {}  # by a column's name, or by a unit as the file writes it
    header_line: int | None = None


class Layout(FileSettings, frozen=True):
    """How the files of one source are written. Its keys take the place of those of [files]."""

    file: str = "*"  # a pattern for the end of the path
    sheet: str = ""  # a pattern for the name of a workbook's sheet or of a TOA5 table
    name: str | None = None  # the point or device that it belongs to, in place of the file's or sheet's name

    def covers(self, file: str, sheet: str) -> bool:
        is_file = PurePath(file.casefold()).match(self.file.casefold())
        return is_file and fnmatchcase(sheet.casefold(), self.sheet.casefold() or "*")


def layout_of(files: FileSettings, layouts: Sequence[Layout], file: str, sheet: str) -> Layout:
    """`files` with the keys of each layout that covers a table, the later over the earlier."""
    keys, unset = structs.asdict(files), Layout()
    for layout in (each for each in layouts if each.covers(file, sheet)):
        keys |= {key: value for key, value in structs.asdict(layout).items() if value != getattr(unset, key)}
    return Layout(**keys)


class Site(_Part, frozen=True, kw_only=True, dict=True):
    id: str
    structure: Literal["arch", "gravity", "embankment"]
    timezone: str = "UTC"
    loads: tuple[Load, ...] = ()
    points: tuple[Point, ...] = ()
    model: ModelSettings = ModelSettings()
    alarms: AlarmSettings = AlarmSettings()
    files: FileSettings = FileSettings()
    layouts: tuple[Layout, ...] = ()

    @cached_property
    def channels(self) -> tuple[Channel, ...]:
        """Loads, then points. `Readings.channel` indexes this."""
        return (*self.loads, *self.points)

    @cached_property
    def index(self) -> dict[str, int]:
        return {channel.id: number for number, channel in enumerate(self.channels)}

    @cached_property
    def thermometers(self) -> bytes:
        """For each channel, 1 if any of its calibrations corrects for temperature."""
        return bytes(any(feed.thermometer for feed in channel.feeds) for channel in self.channels)

    @cached_property
    def has_formulas(self) -> bool:
        return any(channel.formula is not None or channel.limit.formulas for channel in self.channels)

    @cached_property
    def renamed(self) -> dict[str, str]:
        """The present id for each earlier one."""
        return {old: channel.id for channel in self.channels for old in channel.was}

    def current_id(self, name: str) -> str:
        return self.renamed.get(name, name)

    def check_ids(self) -> None:
        """Raises InputError unless each id, present or earlier, names one channel."""
        for name, count in Counter(channel.id for channel in self.channels).items():
            if count > 1:
                raise InputError(
                    f"{name!r} is the id of {count} loads or points; give each its own, and the same `channel`"
                )
        for channel in self.channels:
            for old in channel.was:
                if old in self.index:
                    raise InputError(
                        f"{channel.id!r} `was` {old!r}, which is still an id in the file; remove one of them"
                    )
                if (other := self.renamed[old]) != channel.id:
                    raise InputError(
                        f"both {channel.id!r} and {other!r} have {old!r} in `was`; only one can keep its record"
                    )
