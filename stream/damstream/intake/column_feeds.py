"""Which of a site's channels a table's cells feed."""

import re
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from damstream.calibration.units import is_unit, stated_conversion
from damstream.errors import InputError
from damstream.intake.cells import holds_numbers
from damstream.intake.channel_map import ChannelMap
from damstream.intake.column_roles import ColumnRoles
from damstream.intake.sheets import Sheet
from damstream.intake.spelling import fold, split_unit
from damstream.intake.tags import UNKNOWN, on_device
from damstream.intake.unpivot import Label
from damstream.types.listing import listing
from damstream.types.site import SETTING, Channel, Layout, Load, Point, Site

_BOREHOLE = re.compile(r"(bh|pz|piezo(meter)?|well|mw|ow|vwp?)[-_ ]?\d", re.I)
_ANY_LOGGERS = re.compile(r"(water ?)?(level|elevation|depth|head|stage|pressure|temp(erature)?)|nive(l|au)|pegel")


class ColumnFeeds:
    def __init__(self, site: Site, channel_map: ChannelMap) -> None:
        self._tags, self._fed, self.unit = channel_map.tags[site.id], channel_map.fed, channel_map.unit
        feeds = [(channel, feed) for channel in site.channels for feed in channel.feeds if feed.device]
        self._devices = {fold(feed.device or "") for _, feed in feeds}
        self._fields = {fold(feed.channel or channel.id) for channel, feed in feeds}

    def tag(self, name: str, device: str | None = None) -> int:
        return self._tags[on_device(device, name)] or self._tags[on_device(device, split_unit(name)[0])]

    def is_instrument(self, name: str) -> bool:
        return self.tag(name) != UNKNOWN or fold(name) in self._devices or fold(split_unit(name)[0]) in self._fields

    def is_whole_name(self, header: str) -> bool:
        """Whether the site file has the name with its brackets, which then need not hold a unit."""
        return any(self._tags[on_device(device, header)] for device in (None, *self._devices))

    def _ids(self, name: str, kind: type = Channel) -> set[str]:
        """The channels of that kind that a name feeds on its own."""
        return {channel.id for channel, _ in self._fed.get(self.tag(name), ()) if isinstance(channel, kind)}

    def tags(self, sheet: Sheet, roles: ColumnRoles, labels: list[Label], layout: Layout) -> NDArray[np.intp]:
        """The tag of each label. A name alone counts only where nothing says that it is another instrument's."""
        is_wide, owners, fed = roles.point is None, defaultdict[str, set[str]](set), set[str]()
        for label in labels:
            owners[fold(label.name)] |= {label.owner} if label.has_values else set()
            fed |= self._ids(label.name)
        has_points = any(self._ids(label.name, Point) for label in labels)
        sources = (f"{sheet.device}.{sheet.tab}", sheet.device or "", sheet.title)
        devices = [each for each in sources if fold(each) in self._devices]
        # The point that the table is about, by its name or a title, though none of its columns is.
        said = [sheet.title, *re.split(r"[\s_]", sheet.title), *re.split(r"[\W_]", sheet.title)]
        said += [re.split("[:=] ?", cell)[-1] for row in sheet.titles for cell in row]
        about = next((name for name in said if self._ids(name, Point) - fed), "") if is_wide and not has_points else ""

        def tag(label: Label) -> int:
            name, owner = label.name, label.owner
            others = owners[fold(name)] - {owner} if label.has_values else set()
            of_device = (self.tag(name, device) for device in [owner] * bool(owner) + devices)
            if found := next(filter(None, of_device), UNKNOWN) or (owner and name and self.tag(f"{owner} {name}")):
                return found
            is_named = fold(split_unit(name)[0]) in map(fold, layout.value) or fold(name) in map(fold, layout.value)
            if is_wide and (is_named or label.column == roles.value or self._only_value(sheet, label, bool(others))):
                if self._ids(owner or sheet.title) - (set() if others else fed):
                    return self.tag(owner or sheet.title)
                if is_named and not has_points and not self._ids(sheet.title):
                    return UNKNOWN  # the values of an instrument that the site does not have
            if owner and fold(name) in self._fields:
                return UNKNOWN  # the site takes it from another device
            if others and self.tag(name) and not (is_wide and any(map(self.tag, owners[fold(name)]))):
                raise InputError(
                    f"{sheet.place}: {name!r} comes from {listing(sorted(map(repr, owners[fold(name)])))}; give each "
                    f'point its `device`, or if they are all one, name their column with ignore = "..." {SETTING}'
                )
            is_theirs = is_wide and self._ids(name, Load) and self._ids(owner or about, Point)
            return UNKNOWN if others or is_theirs else self.tag(name)

        tags = np.array(list(map(tag, labels)), np.intp)
        found = {label.owner for label, each in zip(labels, tags, strict=True) if each}
        # A logger with numbered points has many instruments.
        has_many = any(self._ids(label.name, Point) and re.search(r"\d", label.name) for label in labels)
        is_settled = has_many or layout.name or self.tag(sheet.title) or "reservoir" in map(fold, said)
        serial = "" if is_settled else sheet.serial or sheet.title * bool(_BOREHOLE.match(sheet.title))
        for label, each in zip(labels, tags, strict=True) if is_wide else ():
            whose = label.owner or (about if self.tag(label.name) else "")
            if label.owner not in found and self._ids(whose, Point) and holds_numbers(sheet.columns[label.column]):
                names = listing(repr(other.name) for other in labels if other.owner == label.owner)
                rename = "" if label.owner else ", and say whose they are with `name` under [[layouts]]"
                raise InputError(
                    f"{sheet.place} has readings of {whose!r}, but no column of values is known among {names}; "
                    f'name it with value = "..." {SETTING}{rename}'
                )
            is_load = serial and each == self.tag(label.name) and self._ids(label.name, Load)
            if is_load and _ANY_LOGGERS.fullmatch(fold(split_unit(label.name)[0])):
                raise InputError(
                    f"{sheet.place} is from one instrument ({serial}), so its {label.name!r} may not be the load "
                    'of that name; say whose it is with name = "..." under [[layouts]] in the site file'
                )
        return tags

    def _only_value(self, sheet: Sheet, label: Label, is_shared: bool) -> bool:
        """Whether, of the columns under one upper name, only this has numbers that can be that point's."""
        if not label.owner:
            return False
        group = [each for each, name in enumerate(sheet.groups) if name == label.owner]
        group = [each for each in group if is_shared or not self._ids(sheet.names[each], Point)]
        wanted = self.unit(self.tag(label.owner))
        units = {each: split_unit(sheet.names[each])[1] or sheet.names[each] for each in group}
        units |= {each: "°C" for each, unit in units.items() if fold(unit).startswith("temp")}
        group = [each for each in group if not is_unit(units[each]) or stated_conversion(units[each], wanted)]
        return ([each for each in group if holds_numbers(sheet.columns[each])] or group[:1]) == [label.column]
