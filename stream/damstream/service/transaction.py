"""All that one commit publishes and stores, gathered while the engines step."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import msgspec

from damstream.engine import Engine, Output
from damstream.store import Write
from damstream.store.base import LogEnds
from damstream.types.commands import Answer
from damstream.types.records import AlarmChange, Rejection

if TYPE_CHECKING:
    from damstream.kafka.publisher import KeyedRecords

_encode = msgspec.json.Encoder().encode


@dataclass
class Transaction:
    now: int
    outputs: dict[str, list[Output]] = field(default_factory=lambda: defaultdict(list))  # by site
    rejected: list[Rejection] = field(default_factory=list)
    answers: list[tuple[str, Answer]] = field(default_factory=list)  # each with its site
    positions: dict[int, bytes] = field(default_factory=dict)  # by partition: how far the input has been read
    forwards: list["KeyedRecords"] = field(default_factory=list)
    writes: dict[str, Write] = field(default_factory=dict)  # entries to store beside the engines' own changes
    log_ends: LogEnds = field(default_factory=dict)  # once it is stored
    # What each site's engine has done since its last commit, in case it must be loaded again.
    calls: dict[str, list[Callable[[Engine], object]]] = field(default_factory=lambda: defaultdict(list))

    def add(self, site: str, output: Output) -> None:
        self.outputs[site].append(output)
        self.rejected += output.rejected
        self.answers += [(site, answer) for answer in output.answers]

    @property
    def urgent(self) -> bool:
        """Whether it has an alarm or an answer, or what may lead to an alarm once it is committed."""
        alarms = any(output.alarms for outputs in self.outputs.values() for output in outputs)
        return bool(alarms or self.answers or self.rejected or self.forwards)

    def records(self, site: str, kind: str) -> list[bytes]:
        """A site's forecasts, outlook, regions, alarms or audit entries, as JSON."""
        records: list[bytes] = []
        for output in self.outputs[site]:
            records += output.forecasts.encoded() if kind == "forecasts" else map(_encode, getattr(output, kind))
        return records

    def stored_alarms(self, site: str) -> list[tuple[int, AlarmChange]]:
        """The alarm changes that were added to a site's log, each with its number there."""
        if not (last := self.log_ends.get((site, "alarms"))):
            return []
        changes = [change for output in self.outputs[site] for change in output.alarms]
        return list(enumerate(changes, last - len(changes) + 1))
