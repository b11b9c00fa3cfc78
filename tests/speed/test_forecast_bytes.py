"""The compiled path from forecasts to Kafka's bytes, against msgspec and aiokafka."""

import json

import msgspec
import numpy as np
from aiokafka.record.memory_records import MemoryRecords
from hypothesis import given, settings
from hypothesis import strategies as st

from damstream.alarms import Scored
from damstream.engine.output import Forecasts, Labels
from damstream.kafka.publisher import BATCH_BYTES
from damstream.texts import Texts
from damstream.worker.framing import record_batches

seeded = settings(derandomize=True, deadline=None, max_examples=60)
POINTS = ["P1", 'a "quoted", name\\', "Pièzo\n3"]
LABELS = Labels('dam "ü"', *(np.array(each, object) for each in (POINTS, [0, None, 70_000], [3, 3, None])))
times = st.sampled_from([0, 10**15, 10**15 + 1])
rows = st.tuples(st.integers(0, 2), times, *[st.floats()] * 4, st.integers(0, 511), st.integers(0, 3))


@seeded
@given(st.lists(rows, min_size=1))
def test_forecasts_read_back_as_their_records_whatever_the_names_and_numbers(table):
    channel, time, value, expected, sd, predicted, flags, revision = map(np.array, zip(*table, strict=True))
    scored = Scored(channel.astype(np.int32), time, value, expected, sd, predicted, sd, sd, sd, flags.astype(np.uint16))
    forecasts = Forecasts()
    forecasts.add(LABELS, scored, revision.astype(np.uint16))
    with np.errstate(all="ignore"):
        found, wanted = forecasts.encoded(), list(map(msgspec.json.encode, forecasts.records()))
    assert [list(json.loads(each).items()) for each in found] == [list(json.loads(each).items()) for each in wanted]


def read(batch):
    found = MemoryRecords(bytes(batch._build())).next_batch()
    assert found.validate_crc()
    records = list(found)
    assert [record.offset for record in records] == list(range(batch.record_count()))
    return [(record.key, record.value) for record in records]


sizes = st.sampled_from([0, 1, 55, 63, 64, 8191, 8192, 400_000, BATCH_BYTES + 100_000])


@seeded
@given(st.lists(st.tuples(st.binary(max_size=70), st.lists(sizes, max_size=6)), max_size=4))
def test_record_batches_hold_every_value_in_order_and_fit_the_broker(runs):
    runs = [(key, [bytes([n]) * size for n, size in enumerate(lengths)]) for key, lengths in runs]
    batches = list(record_batches("topic", 0, [(key, Texts.of(values)) for key, values in runs]))
    wanted = [(key, value) for key, values in runs for value in values]
    assert [record for batch in batches for record in read(batch)] == wanted
    assert [(each.key, value) for batch in batches for each in batch.groups() for value in each.values] == wanted
    assert all(batch.record_count() == 1 or len(batch._build()) < BATCH_BYTES + 100 for batch in batches)


def test_a_batch_of_many_small_records_numbers_them_all():
    values = [b"%d" % number for number in range(20_000)]
    (batch,) = record_batches("topic", 0, [(b"dam", Texts.of(values))])
    assert read(batch) == [(b"dam", value) for value in values]
