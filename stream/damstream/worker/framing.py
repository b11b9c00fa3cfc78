"""Kafka record batches (message format 2) made from `Texts`, with no Python object for a record."""

import struct
from collections.abc import Iterable, Iterator

import google_crc32c
import numpy as np

from dammodels.compiled import compiled
from damstream import clock
from damstream.kafka.publisher import BATCH_BYTES, KeyedRecords
from damstream.texts import Bytes, Texts, put

# The base offset, length, leader's epoch, format and checksum; then what the checksum covers: attributes, last offset,
# first and last times, the producer's id, epoch and sequence, and the number of records.
_HEAD, _CHECKED = struct.Struct(">qiibI"), struct.Struct(">hiqqqhii")
_FRAME = 24  # bytes at most that a record takes besides its key and value


class RecordBatch:
    """Stands in for aiokafka's `BatchBuilder`, as far as `send_batch` uses one."""

    def __init__(self, topic: str, partition: int, runs: list[tuple[bytes, Texts]], size: int) -> None:
        self.topic, self.partition, self._runs, self._size = topic, partition, runs, size

    def groups(self) -> list[KeyedRecords]:
        return [KeyedRecords(self.topic, self.partition, key, values.tolist()) for key, values in self._runs]

    def record_count(self) -> int:
        return sum(values.size for _, values in self._runs)

    def closed(self) -> bool:
        return True

    def _build(self) -> memoryview:
        at, count, now = _HEAD.size + _CHECKED.size, 0, clock.wall() // 1000
        out = np.empty(at + self._size, np.uint8)
        for key, values in self._runs:
            at = _write_records(out, at, count, np.frombuffer(key, np.uint8), *values)
            count += values.size
        _CHECKED.pack_into(out.data, _HEAD.size, 0, count - 1, now, now, -1, -1, -1, count)
        _HEAD.pack_into(out.data, 0, 0, at - 12, -1, 2, google_crc32c.value(out[_HEAD.size : at]))
        return out.data[:at]


def record_batches(topic: str, partition: int, runs: Iterable[tuple[bytes, Texts]]) -> Iterator[RecordBatch]:
    """`runs` are keys, each with its values. A value larger than a batch gets one to itself."""
    held: list[tuple[bytes, Texts]] = []
    size = 0
    for key, values in runs:
        ends, start = values.bounds + np.arange(values.size + 1) * (len(key) + _FRAME), 0
        while start < values.size:
            end = max(int(ends.searchsorted(ends[start] + BATCH_BYTES - size, "right")) - 1, start + (not held))
            if end > start:
                held.append((key, values.part(start, end)))
                size, start = size + int(ends[end] - ends[start]), end
            if start < values.size:
                yield RecordBatch(topic, partition, held, size)
                held, size = [], 0
    if held:
        yield RecordBatch(topic, partition, held, size)


@compiled(inline="always")
def _width(number: int) -> int:
    return 1 + (number >= 1 << 6) + (number >= 1 << 13) + (number >= 1 << 20) + (number >= 1 << 27)


@compiled(inline="always")
def _put_varint(out: Bytes, at: int, number: int) -> int:
    """Zigzag, which doubles a number that is not negative; then seven bits a byte."""
    left = number << 1
    while left >= 0x80:
        out[at], left, at = left & 0x7F | 0x80, left >> 7, at + 1
    out[at] = left
    return at + 1


@compiled()
def _write_records(out: Bytes, at: int, first: int, key: Bytes, data: Bytes, bounds: np.ndarray) -> int:
    for n in range(len(bounds) - 1):
        size = bounds[n + 1] - bounds[n]
        at = _put_varint(out, at, 3 + _width(first + n) + _width(len(key)) + len(key) + _width(size) + size)
        out[at] = out[at + 1] = 0  # attributes, and time since the batch's
        at = _put_varint(out, at + 2, first + n)
        at = put(out, _put_varint(out, at, len(key)), key, 0, len(key))
        at = put(out, _put_varint(out, at, size), data, bounds[n], bounds[n + 1])
        out[at], at = 0, at + 1  # no headers
    return at
