"""Two short cuts through aiokafka's Python wrappers to its compiled record code.

Together they save a fifth of a worker's time. They use private names, which the version range in pyproject.toml pins.
"""

from collections.abc import Iterable
from itertools import count, repeat, takewhile
from typing import Protocol

from aiokafka.consumer.fetcher import PartitionRecords
from aiokafka.producer.message_accumulator import BatchBuilder

Headers = list[tuple[str, bytes]]


class Record(Protocol):
    """What is left of a `ConsumerRecord` after `consume_bare_records`."""

    offset: int
    value: bytes | None
    headers: Headers


def consume_bare_records() -> None:
    """Make this process's consumers give records as they are parsed, and not copy each into a `ConsumerRecord`."""
    PartitionRecords._consumer_record = lambda self, partition, record: record


def fill(
    batch: BatchBuilder, milliseconds: int, keys: Iterable[bytes], values: Iterable[bytes], headers: Iterable[Headers]
) -> int:
    """Append to an empty batch until it is full, and give the number taken. It always takes one."""
    appended = map(batch._builder.append, count(), repeat(milliseconds), keys, values, headers)
    batch._relative_offset = taken = len(list(takewhile(bool, appended)))
    return taken
