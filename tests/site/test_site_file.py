import msgspec
import pytest
import xlsxwriter

from damstream.errors import InputError
from damstream.site.file import load_site
from damstream.types.site import Bounds, Site
from tests.intake.dam import at

BASE = """
[site]
id = "dam"
structure = "arch"
timezone = "Europe/Paris"

[loads]
reservoir_level = "H"

[[points]]
id = "P1"
quantity = "displacement"
"""
TABLE = '[[point_tables]]\nfile = "points.csv"\n'


@pytest.fixture
def load(tmp_path):
    def load(text, points="", encoding="utf-8"):
        (tmp_path / "site.toml").write_bytes(text.encode(encoding))
        (tmp_path / "points.csv").write_bytes(points.encode(encoding))
        return load_site(tmp_path / "site.toml")

    return load


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[loads]", "[load]", "unknown key `load`; did you mean 'loads'"),
        ('id = "dam"', "", r"\[site\]: `id` is missing"),
        ('"arch"', '"arc"', "`structure` is 'arc'.*did you mean 'arch'"),
        ('"arch"', "arch", "not valid TOML.*line 4.*structure = arch"),
        ("Europe/Paris", "Europe/Pari", "did you mean 'Europe/Paris'"),
        ("Europe/Paris", "UTC+1", "Etc/GMT-1"),
        ("reservoir_level", "reservoir_lvl", "did you mean 'reservoir_level'"),
        ("reservoir_level", "snow", r"goes under \[other_loads\]"),
        ('"H"', '"P1"', "'P1' is the id of 2"),
        ("[[points]]", "[points]", "double brackets"),
        ('"P1"', "1", "`id` must be text in quotes"),
        ("quantity", "quantiy", "point 'P1': unknown key `quantiy`; did you mean 'quantity'"),
        ('"displacement"', '"displacment"', "did you mean 'displacement'"),
    ],
)
def test_a_slip_is_refused_with_the_key_and_the_fix(load, old, new, message):
    with pytest.raises(InputError, match=f"site.toml: .*{message}"):
        load(BASE.replace(old, new))


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("position = [1, 2]", "`position` must be 3 numbers"),
        ("limit = { warning_hi = 1 }", "`limit`: unknown key `warning_hi`; did you mean 'warning_high'"),
        ("limit = { warning_high = nan }", "must be a number"),
        ("limit = { warning_high = 5, critical_high = 4 }", "warning_high .* is above critical_high"),
        ("rate = { warning_low = 0.5 }", "a fall is negative.*write -0.5"),
        ("valid = [5, 1]", "lower end first"),
        ('cadence = "weekly"', "`cadence`: 'weekly' is not a duration"),
        ("calibration = { scale = 0 }", "same value for every reading"),
        ("calibration = { thermal_factor = 1 }", "also needs temperature_channel and zero_temperature"),
        ('[[points.changes]]\nchannel = "B"', "each change needs a date"),
        ('[[points]]\nid = "P1"\nquantity = "flow"', "'P1' is used twice"),
        ("[defaults.flow]\nunits = 1", r"\[defaults.flow\]: unknown key `units`"),
        ('[model]\nrefit_every = "0d"', "`refit_every` must be longer than zero"),
        ('[alarms.response]\nlimits = "Call"', "did you mean 'limit'"),
        ('[files]\nencoding = "klingon"', "unknown `encoding`"),
        ('[[point_tables]]\nfile = "absent.csv"', "absent.csv: No such file"),
    ],
)
def test_a_wrong_setting_is_refused_with_the_key_and_the_fix(load, more, message):
    with pytest.raises(InputError, match=message):
        load(BASE + more)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_site_file_saved_on_windows(load, encoding):
    text = BASE + 'unit = "µm"\n'
    assert load(text.replace("\n", "\r\n"), encoding=encoding) == load(text)


def test_a_point_overrides_the_defaults_of_its_quantity_bound_by_bound(load):
    defaults = '[defaults.displacement]\nunit = "mm"\nlimit = { warning_high = 5, critical_high = 9 }'
    (point,) = load(BASE + "limit = { warning_high = 7 }\n" + defaults).points
    assert (point.unit, point.limit) == ("mm", Bounds(warning_high=7, critical_high=9))


def test_a_change_keeps_what_it_does_not_name_and_its_date_is_in_the_sites_zone(load):
    site = load(BASE + 'valid = { high = 3 }\n[[points.changes]]\nfrom = 2020-07-01\nchannel = "B"')
    feed = site.points[0].feeds[1]
    assert (feed.since, feed.channel, feed.valid) == (at("2020-06-30T22:00Z"), "B", (None, 3))
    assert msgspec.json.decode(msgspec.json.encode(site), type=Site) == site


def test_a_spreadsheet_gives_the_points_that_toml_would(load, tmp_path):
    written = load(
        BASE
        + """
        [[points]]
        id = "001"
        quantity = "flow"
        unit = "m³/s"
        position = [1.5, 2, 925.762]
        limit = { warning_high = 3 }
        changes = [{ from = 2020-07-01, channel = "B", calibration = { polynomial = [1, 2.5] } }]
        [[points]]
        id = "NA"
        quantity = "flow"
        dry_level = 4
        """
    )
    rows = [
        ["Register of instruments"],
        ["ID", "Unit", "X", "Y", "Z", "Warning high", "From", "Channel", "calibration.polynomial", "Maker"],
        ["001", "m³/s", 1.5, 2, 925.762, 3, "", "", "", "Acme"],
        ["001", "", "", "", "", "", "2020-07-01", "B", "1 2.5", ""],
        ["NA"],
    ]
    text = BASE + '[[points]]\nid = "NA"\ndry_level = 4\n' + TABLE + 'quantity = "flow"'
    csv = "\n".join(";".join(map(str, row)).replace(".5", ",5").replace(".762", ",762") for row in rows)
    with xlsxwriter.Workbook(tmp_path / "points.xlsx") as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)
    for site in (load(text, csv, "cp1252"), load(text.replace(".csv", ".xlsx"))):
        assert set(site.points) == set(written.points)


@pytest.mark.parametrize(
    ("points", "message"),
    [
        ("id,quantity,warning_hihg\nA,flow,1", "unknown column 'warning_hihg'; did you mean"),
        ("name,quantity\nA,flow", "no column for `id`"),
        ("id,quantity\nA,flow\nA,flow", "line 3: 'A' is listed twice"),
        ("id,quantity,dry_level\nA,flow,deep", "line 2: `dry_level` must be a number"),
        ("id,quantity,dry_level\nA,flow,1,5", "line 2: more cells than the header"),
        ("id,quantity,x,y\nA,flow,1,2", "line 2: a position needs all of x, y and z"),
    ],
)
def test_a_wrong_spreadsheet_is_refused_with_its_line(load, points, message):
    with pytest.raises(InputError, match=message):
        load(BASE + TABLE, points)
