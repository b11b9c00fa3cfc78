"""The compiled encoding of forecasts, against msgspec's."""

import json

import msgspec
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from damstream.alarms import Scored
from damstream.engine.output import Forecasts, Labels

POINTS = ["P1", 'a "quoted", name\\', "Pièzo\n3"]
REGIONS = [0, None, 70_000]
LABELS = Labels('dam "ü"', *(np.array(each, object) for each in (POINTS, REGIONS, [3, 3, None])))
times = st.sampled_from([0, 10**15, 10**15 + 1])
rows = st.tuples(st.integers(0, 2), times, *[st.floats()] * 4, st.integers(0, 511), st.integers(0, 3))


@settings(max_examples=40)
@given(st.lists(rows, min_size=1, max_size=6), st.sampled_from([1, 700]))
def test_forecasts_read_back_as_their_records_whatever_the_names_and_numbers(table, repeats):
    table = [row for row in table for _ in range(repeats)]
    channel, time, value, expected, sd, predicted, flags, revision = map(np.array, zip(*table, strict=True))
    scored = Scored(channel.astype(np.int32), time, value, expected, sd, predicted, sd, sd, sd, flags.astype(np.uint16))
    forecasts = Forecasts()
    forecasts.add(LABELS, scored, revision.astype(np.uint16))
    with np.errstate(all="ignore"):
        found, wanted = forecasts.encoded(), list(map(msgspec.json.encode, forecasts.records()))
    assert [list(json.loads(each).items()) for each in found] == [list(json.loads(each).items()) for each in wanted]
