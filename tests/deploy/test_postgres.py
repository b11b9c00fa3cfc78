"""The compose file's PostgreSQL: its roles, and the dashboards' queries on the archive as Grafana's role."""

import psycopg
import pytest

from damstream.archive import open_archive
from damstream.clock import HOUR, from_datetime
from damstream.types.readings import Status
from damstream.types.revisions import BAND
from tests.archive.rows import START, Owner, readings
from tests.deploy.compose import SECRETS, Stack
from tests.deploy.dashboards import DASHBOARDS, from_archive, panel, queries

SITE, POINT = "O'Brien's \"weir\"", "P1'; -- \\ 100%41 $__timeFrom() ö {a,b}"
NAMES = {"site": SITE, "point": POINT, "level": "level", "load": "level"}
HOURS, SPIKE = 3000, 1234


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    stack = Stack(tmp_path_factory.mktemp("stack"), SECRETS)
    worker = stack.environment("worker-1")
    with stack.server("postgres"), pytest.MonkeyPatch.context() as patch:
        patch.setenv("PGPASSWORD", worker["PGPASSWORD"])
        with open_archive(worker["DAMSTREAM_ARCHIVE"]) as archive:
            owner = Owner(archive, SITE)
            owner.commit(readings(*((POINT, n, 5.0 + 90 * (n == SPIKE)) for n in range(HOURS)), expected=4, sd=0.5))
            owner.commit(readings(("level", 0, 200.0), ("P1", 0, -1.0)))
            owner.commit(readings((POINT, 1, 6.0, 1), note="misread", expected=4, sd=0.5))
            owner.commit(readings((POINT, 2, 5.0, 1), status=Status.VOID))
            Owner(archive, "other").commit(readings((POINT, 0, -2.0), ("elsewhere", 0, 0.0)))
        yield stack


@pytest.fixture
def grafana(stack):
    with stack.grafanas_connection() as connection:
        yield connection


def shown(grafana, dashboard, title, first=0, last=3, **options):
    sql = panel(dashboard, title)["targets"][0]["rawSql"]
    rows = from_archive(grafana, sql, START + first * HOUR, START + last * HOUR, **NAMES | options)
    return [((from_datetime(time) - START) / HOUR, *rest) for time, *rest in rows]


def test_every_query_of_the_archive_returns_data(grafana):
    every = [sql for dashboard in DASHBOARDS for sql in queries(dashboard, "archive")]
    assert len(every) == 8
    assert [sql for sql in every if not from_archive(grafana, sql, START, START + 3 * HOUR, **NAMES)] == []


def test_the_selectors_offer_each_site_and_its_own_points(grafana):
    sites, points = (from_archive(grafana, sql, 0, 0, **NAMES) for sql in queries("record", "archive")[:2])
    assert (set(sites), set(points)) == ({(SITE,), ("other",)}, {(POINT,), ("P1",), ("level",)})


@pytest.mark.parametrize("chart", [("record", "${point:text}"), ("point", "Reading, expected value and 95% band")])
def test_a_chart_has_the_readings_in_force_at_their_own_times(grafana, chart):
    band = (4, pytest.approx(4 - BAND / 2), pytest.approx(4 + BAND / 2))
    assert shown(grafana, *chart) == [(0, 5, *band), (1, 6, *band), (3, 5, *band)]


def test_scores_and_revisions_are_those_of_the_point(grafana):
    assert shown(grafana, "point", "Score, in standard deviations", last=1) == [
        (0, pytest.approx(2, abs=1e-3)),
        (1, pytest.approx(4, abs=1e-3)),
    ]
    revised = shown(grafana, "record", "Corrections, voids and notes of ${point:text}")
    assert [(row[0], row[4], row[-1]) for row in revised] == [(2, "void", None), (1, "measured", "misread")]


@pytest.mark.parametrize("chart", [("record", "${point:text}"), ("point", "Score, in standard deviations")])
def test_a_long_record_is_thinned_and_keeps_its_spike(grafana, chart):
    rows = shown(grafana, *chart, last=HOURS, pixels=50)
    assert len(rows) <= 2 * 51 and max(rows, key=lambda row: row[1])[0] == SPIKE


@pytest.mark.parametrize(
    "statement",
    ["DELETE FROM archive_revisions", "UPDATE archive_sites SET id = ''", "DROP VIEW points", "CREATE TEMP TABLE t ()"],
)
def test_grafana_can_change_nothing(grafana, statement):
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        grafana.execute(statement)


@pytest.mark.parametrize(
    ("user", "password"),
    [("damstream", ""), ("damstream", SECRETS["ARCHIVE_READER_PASSWORD"]), ("postgres", SECRETS["ARCHIVE_PASSWORD"])],
)
def test_the_port_lets_in_no_one_without_their_password_and_no_superuser(stack, monkeypatch, user, password):
    monkeypatch.delenv("PGPASSWORD")
    with pytest.raises(psycopg.OperationalError, match="password"):
        psycopg.connect(f"postgresql://{user}@{stack.address('postgres', 5432)}/damstream", password=password)
