"""One file's bytes to a site's readings."""

from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from damstream.intake.column_roles import find_roles, usual_names
from damstream.intake.exported import in_force_only
from damstream.intake.formats import Payloads, open_file
from damstream.intake.layout import plain_tables
from damstream.intake.messages import Decoder
from damstream.intake.sheets import NoTable
from damstream.intake.spelling import fold, split_unit
from damstream.intake.table_decoder import SheetReadings, TableDecoder
from damstream.types.readings import Readings
from damstream.types.site import Site, layout_of


class FileDecoder:
    """Decodes the files of one site. `limited` is for a watched folder: see `Decoder`.

    For `forwarding`, see `ChannelMap`.
    """

    def __init__(self, site: Site, *, limited: bool = False, forwarding: bool = False) -> None:
        self._site, self._limited, self._forwarding = site, limited, forwarding
        self._tables = TableDecoder(site, limited=limited, forwarding=forwarding)

    def read(self, data: bytes, name: str, now: int, skipped_lines: int = 0, new_from: int = 0) -> list[SheetReadings]:
        """`skipped_lines` were cut out of a long file, and count in line numbers.

        The lines before number `new_from` have been read before. They give no rejections, and no readings if they are
        messages, which need no context.
        """
        layouts, feeds = partial(layout_of, self._site.files, self._site.layouts, name), self._tables.feeds
        usual = set().union(*map(usual_names, (self._site.files, *self._site.layouts)))
        found = open_file(
            data, name, layouts, lambda cell: fold(split_unit(cell)[0]) in usual or feeds.is_instrument(cell)
        )
        if isinstance(found, Payloads):
            lines = np.array(found.lines, np.intp) + skipped_lines
            first = int(np.searchsorted(lines, new_from)) if found.by_line else 0
            return [self._messages(found.payloads[first:], lines[first:], name, now)]
        parts = []
        for sheet in in_force_only(found):
            layout = layouts(sheet.tab)
            if "*" in layout.ignore:
                parts.append(SheetReadings(sheet.place, [], understood=True))
                continue
            if sheet.hidden and not layout.sheet:
                note = f"left out {sheet.place}: it is hidden; to read it, name it as `sheet` under [[layouts]]"
                parts.append(SheetReadings(sheet.place, [note]))
                continue
            sheet = sheet._replace(first_line=sheet.first_line + skipped_lines, title=layout.name or sheet.title)
            for table in plain_tables(sheet, layout, feeds.is_instrument):
                try:
                    roles = find_roles(table, layout, feeds.tag)
                except NoTable as error:
                    if len(found) == 1:
                        raise
                    parts.append(SheetReadings(sheet.place, [f"left out {error}"]))  # a cover, notes or a chart
                else:
                    parts.append(self._tables.read(table, roles, layout, now, new_from))
        return parts or [SheetReadings(name, [f"{name} is empty"])]

    @cached_property
    def _decoder(self) -> Decoder:
        return Decoder({self._site.id: self._site}, limited=self._limited, forwarding=self._forwarding)

    def _messages(self, payloads: list[bytes], lines: NDArray[np.intp], name: str, now: int) -> SheetReadings:
        # When a line of a file was first received is not known, so SenML needs a time of its own here.
        decoded = self._decoder.decode(
            payloads, now, lambda index: f"{name}:{lines[index]}", received=lambda _: None, together=True
        )
        readings = Readings.join([batch.readings for batch in decoded.batches])
        rows = np.concatenate([np.zeros(0, np.intp), *(batch.message for batch in decoded.batches)])
        return SheetReadings(name, [], True, readings, lines[rows], tuple(decoded.rejected))
