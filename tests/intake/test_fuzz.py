"""Whatever comes in, the outcome is sound readings, rejections or an InputError. FUZZ_EXAMPLES lengthens the run."""

import json
import os
from contextlib import suppress

import msgspec
import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from damstream import clock
from damstream.errors import InputError
from damstream.intake.file_decoder import FileDecoder
from damstream.intake.files import combine
from damstream.intake.messages import Decoder
from damstream.site.file import parse_site
from damstream.types.site import Site
from tests.intake.dam import NOW, T, dam, listed
from tests.intake.test_files import SAME
from tests.intake.test_layouts import SAME as LAID_OUT
from tests.intake.test_layouts import SIDE_BY_SIDE, site
from tests.intake.test_third_party import chirpstack, things_stack

fuzz = settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", 150)), suppress_health_check=list(HealthCheck))

SITE_FILE = """
[site]
id = "dam"
structure = "arch"
timezone = "Europe/Paris"
[loads]
reservoir_level = { channel = "H", rate = { warning_low = -1 } }
[defaults.flow]
valid = [0, 1e6]
[[points]]
id = "P1"
quantity = "flow"
position = [1, 2, 3]
[[points.changes]]
from = 2024-05-14
device = "toe"
calibration = { polynomial = [0, 1, 2], temperature_channel = "T", thermal_factor = 1, zero_temperature = 0 }
[files]
dry = ["seco"]
[model]
outlook_days = [1]
"""
SITE = parse_site(SITE_FILE)
DECODER, READER = Decoder({"dam": SITE, "weir": dam(id="weir")}), FileDecoder(SITE)

WORDS = [
    "dam",
    "weir",
    "H",
    "P1",
    "T",
    "toe",
    T,
    "2024-10-27 02:30",
    "9999-12-31 24:00",
    "dry",
    "1,5",
    "null",
    "\ud800",
]
KEYS = "site time point value values status history calibrated bn bt bv n t v vs s fields tags metrics object H".split()  # noqa: SIM905
ANYTHING = st.recursive(
    st.sampled_from([*WORDS, None, True, 1715580000, 10**400]) | st.floats() | st.integers() | st.text(max_size=6),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS + WORDS), inner, max_size=4),
    max_leaves=6,
)
VALID = [
    {"site": "dam", "time": T, "point": "P1", "value": 1},
    {"site": "weir", "time": T, "values": {"H": 1, "P1": 2}},
    {"bn": "toe/", "n": "P1", "v": 1},
    {"name": "toe", "tags": {}, "fields": {"P1": 1, "T": 2}, "timestamp": "2024-06-01"},
    chirpstack({"P1": 1}),
    things_stack({"P1": 1}),
]
MESSAGE = st.builds(dict.__or__, st.sampled_from(VALID), st.dictionaries(st.sampled_from(KEYS), ANYTHING, max_size=2))
PIECES = [*'",;\t\n\r\0[]{}=.-:/ 09e', "NaN", "24:00", "time", "value", "é", "true", "[[points]]", "inf", "1e999", '""']


@st.composite
def damaged(draw, originals):
    data = draw(originals)
    data = data if isinstance(data, bytes) else data.encode()
    for _ in range(draw(st.integers(0, 3))):
        start = draw(st.integers(0, len(data)))
        piece = draw(st.sampled_from(PIECES).map(str.encode) | st.binary(max_size=3))
        data = data[:start] + piece + data[start + draw(st.integers(0, 8)) :]
    return data


def assert_sound(readings, rejected):
    assert (np.isfinite(readings.value) == (readings.status == 0)).all()
    assert ((readings.time > -70 * clock.YEAR) & (readings.time <= NOW + 75 * clock.MINUTE)).all()
    assert (readings.channel >= 0).all()
    msgspec.json.encode(rejected)


def outcome(payloads, first=0):
    batches, rejected, *_ = DECODER.decode(payloads, NOW, lambda index: str(first + index))
    for batch in batches:
        assert_sound(batch.readings, rejected)
    rows = [
        (first + int(message), batch.site, batch.history, row)
        for batch in batches
        for message, row in zip(batch.message, listed(dam(), batch.readings), strict=True)
    ]
    return sorted(rows, key=lambda row: row[0]), msgspec.json.decode(msgspec.json.encode(rejected))


@fuzz
@given(st.lists(damaged((MESSAGE | st.lists(MESSAGE, max_size=3) | ANYTHING).map(json.dumps)), max_size=4))
def test_messages_give_the_same_together_as_one_by_one(payloads):
    alone = [outcome([payload], index) for index, payload in enumerate(payloads)]
    assert outcome(payloads) == tuple([each for pair in alone for each in pair[part]] for part in (0, 1))


@fuzz
@given(damaged(st.sampled_from(list(SAME.values()))))
def test_damaged_files(data):
    with suppress(InputError):
        table = combine(SITE, READER.read(data, "file", NOW))
        assert_sound(table.readings, table.rejected)


@fuzz
@given(damaged(st.sampled_from([*LAID_OUT.values(), *SIDE_BY_SIDE.values()])))
def test_damaged_layouts(data):
    with suppress(InputError):
        table = combine(site(), FileDecoder(site()).read(data, "file", NOW))
        assert_sound(table.readings, table.rejected)


@fuzz
@given(damaged(st.just(SITE_FILE)))
def test_damaged_site_files(data):
    with suppress(InputError):
        site = parse_site(data.decode(errors="replace"))
        assert msgspec.json.decode(msgspec.json.encode(site), type=Site) == site
        Decoder({site.id: site})
