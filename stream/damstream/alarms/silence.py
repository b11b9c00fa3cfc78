"""Channels that have stopped reporting: one alarm each, or one for the site when many stop together."""

import numpy as np
from numpy.typing import NDArray

from damstream.alarms import cadence
from damstream.alarms.ledger import Finding, Ledger
from damstream.alarms.neighbours import Neighbours
from damstream.alarms.wording import listing, span, when
from damstream.state import Table
from damstream.types.site import Site

CROWD = 5  # channels that fall silent together share a cause, such as a logger or a gateway


class Silence:
    def __init__(
        self, site: Site, table: Table, set_cadence: NDArray[np.float64], ledger: Ledger, neighbours: Neighbours
    ) -> None:
        self._site, self._table, self._set_cadence = site, table, set_cadence
        self._ledger, self._neighbours = ledger, neighbours
        self._rows = table.rows[: len(site.channels)]

    def next_due(self) -> int:
        return cadence.first_due(self._rows)

    def resume(self, now: int) -> None:
        """While the service was down it could hear nothing, so every wait starts again."""
        for channel in np.flatnonzero(self._rows["due"]).tolist():
            self.expect(channel, now)

    def apply_settings(self, now: int) -> None:
        """A cadence in the site file counts at once, even for a channel that has never reported."""
        rows = self._rows
        for channel in np.flatnonzero((rows["silence"] == cadence.HEARD) & (rows["out_of_service"] == 0)).tolist():
            if self._set_cadence[channel] or rows["due"][channel]:
                self.expect(channel, int(rows["arrived"][channel]) or now)
        self._end_outage(now)

    def expect(self, channel: int, since: int) -> None:
        cadence.wait_from(self._rows[channel], self._set_cadence[channel], since)

    def tick(self, now: int) -> None:
        rows = self._rows
        waiting = rows["due"] != 0
        due = np.flatnonzero(waiting & (rows["due"] <= now))
        # Channels report at different moments, so most of a dead gateway's are only half way to being stale.
        missing = np.flatnonzero(waiting & (now - rows["arrived"] > (rows["due"] - rows["arrived"]) // 2))
        outage = self._ledger.get("outage", "")
        if len(missing) >= CROWD:
            together = missing
        else:
            # Those that report less often come due later, but have been silent for as long.
            together = due[rows["arrived"][due] <= outage.since] if outage else due[:0]
        alone = np.setdiff1d(due, together)
        for channels, silence in ((together, cadence.SILENT_WITH_OTHERS), (alone, cadence.SILENT)):
            rows["silence"][channels], rows["due"][channels] = silence, 0
        if len(together):
            self._tell_outage(now)
        for channel in alone:
            self._tell_stale(channel, now)

    def heard(self, channel: int, now: int) -> None:
        if self._rows["silence"][channel] == cadence.HEARD:
            subject = self._site.channels[channel].id
            finding = Finding(now, f"{subject} is reporting again.", region=self._neighbours.region(channel))
            self._ledger.clear("stale", subject, finding)
            self._end_outage(now)

    def _end_outage(self, now: int) -> None:
        if not self._ledger.get("outage", ""):
            return
        silent = np.flatnonzero(self._rows["silence"] == cadence.SILENT_WITH_OTHERS)
        if len(silent) < CROWD:
            self._ledger.clear(
                "outage", "", Finding(now, "The channels that fell silent together are reporting again.")
            )
            for channel in silent.tolist():  # the last few are probably on their way; if not, each gets its own alarm
                self.expect(channel, now)

    def _tell_outage(self, now: int) -> None:
        silent = np.flatnonzero(self._rows["silence"] == cadence.SILENT_WITH_OTHERS)
        names = [self._site.channels[channel].id for channel in silent]
        outage = self._ledger.get("outage", "")
        since = outage.since if outage else int(self._rows["arrived"][silent].max())
        message = (
            f"{len(silent)} of {len(self._rows)} channels have sent nothing since {when(since, self._site)} "
            f"({listing(names)}): check their logger, gateway or link."
        )
        self._ledger.report(
            "outage", "", 2 if 2 * len(silent) > len(self._rows) else 1, since, Finding(now, message, len(silent))
        )

    def _tell_stale(self, channel: int, now: int) -> None:
        row, subject = self._rows[channel], self._site.channels[channel].id
        last = f"since its reading of {when(row['read_at'], self._site)}" if row["read_at"] else "yet"
        usual = span(self._set_cadence[channel] or row["cadence"])
        message = f"{subject} has sent nothing {last}, where a reading was expected within {usual}."
        finding = Finding(now, message, region=self._neighbours.region(channel))
        self._ledger.report("stale", subject, 1, int(row["arrived"]), finding)
