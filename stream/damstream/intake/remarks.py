"""Columns that say something of the values beside them: statuses, flags of quality, and remarks."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from damstream.intake.cells import Values, distinct
from damstream.intake.rejections import Reason
from damstream.intake.sheets import Sheet
from damstream.intake.spelling import fold, split_unit
from damstream.intake.values import ABOUT_VALUES, is_flagged, status_words
from damstream.types.readings import LONGEST_NOTE
from damstream.types.site import FileSettings


def columns_about(sheet: Sheet, values: list[int], settings: FileSettings) -> Iterator[tuple[int, bool, list[int]]]:
    """Each such column, whether it has flags and not remarks, and which places in `values` it speaks of."""
    names, places = [fold(split_unit(name)[0]) for name in sheet.names], {each: n for n, each in enumerate(values)}
    by_name, counts = {names[each]: place for each, place in places.items()}, Counter(names)
    flags, remarks, ignored = ({*map(fold, given)} for given in (settings.status, settings.note, settings.ignore))
    for number, name in enumerate(names):
        match = ABOUT_VALUES.fullmatch(name[:300])
        if number in places or name in ignored or not (match or name in flags | remarks):
            continue
        own = [by_name[match["of"]]] if match and match["of"] in by_name else []
        if not own and (name in flags | remarks or (match and not match["of"])):
            # Several of one name each follow their values.
            own = [*places.values()] if counts[name] == 1 else [places[number - 1]] if number - 1 in places else []
        if own:
            yield number, name in flags or bool(name not in remarks and match and match["flag"]), own


def apply_remarks(
    sheet: Sheet, columns: list[int], values: Values, settings: FileSettings
) -> tuple[NDArray[np.object_] | None, list[str]]:
    """Change `values`, which are those of `columns` in turn. Gives their notes, and the flags that mean nothing yet."""
    words, notes, unknown = status_words(settings), None, []
    status, reason = (each.reshape(len(columns), len(sheet.columns[0])) for each in (values.status, values.reason))
    for number, has_flags, own in columns_about(sheet, columns, settings):
        cells, which = distinct(sheet.columns[number])
        said = np.array([words.get(fold(cell), 0) for cell in cells], np.uint8)[which]
        bad = np.array([has_flags and is_flagged(cell, settings) for cell in cells], bool)
        if has_flags:
            unknown += [cell for cell, known in zip(cells, bad, strict=True) if not known and fold(cell) not in words]
        elif any(map(str.strip, cells)):
            notes = np.empty(status.shape, object) if notes is None else notes
        texts = np.array([None if has_flags else cell.strip()[:LONGEST_NOTE] or None for cell in cells], object)[which]
        for place in own:
            # A remark, or a word for a whole row, never takes the place of a number.
            stands = (said > 0) & (len(own) == 1) & (has_flags | (reason[place] == Reason.NO_VALUE))
            status[place, stands], reason[place, stands] = said[stands], 0
            reason[place, bad[which] & (reason[place] == 0) & (status[place] == 0)] = Reason.FLAGGED
            if notes is not None:
                notes[place] = np.where(texts.astype(bool), texts, notes[place])
    return None if notes is None else notes.ravel(), unknown
