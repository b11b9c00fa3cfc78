"""Files as their owners saved them, with only a site file."""

import numpy as np
import pytest
from click.testing import CliRunner

from damstream import clock
from damstream.cli import main
from damstream.intake.files import read_files
from damstream.site.file import load_site, parse_site
from damstream.types.readings import Status
from tests.intake.dam import dam, listed


def test_the_icold_workbook_holds_the_readings_of_its_clean_copy(shared):
    site = load_site(shared / "dams/icold-arch/site.toml")
    clean = read_files(site, [shared / "dams/icold-arch/readings.csv"]).readings
    book = read_files(site, [shared / "files/ThemeA_data_fmt03.xlsx"])
    # The workbook's loads go on for five years after the last point was read.
    assert listed(site, book.readings.take(book.readings.time <= clean.time[-1])) == listed(site, clean)
    assert book.rejected == []


@pytest.mark.whole_record
def test_the_icold_workbook_replays_to_the_same_forecasts(shared, tmp_path):
    folder, site = shared / "dams/icold-arch", tmp_path / "site.toml"
    site.write_text((folder / "site.toml").read_text() + '[model]\nregions = "one"\nrefit_every = "4y"')  # for speed
    for name, file in (("clean", folder / "readings.csv"), ("book", shared / "files/ThemeA_data_fmt03.xlsx")):
        result = CliRunner().invoke(main, ["replay", str(site), str(file), "--out", str(tmp_path / name)])
        assert result.exit_code == 0, result.output
    clean, book = ((tmp_path / name / "forecasts.csv").read_text().splitlines() for name in ("clean", "book"))
    assert len(clean) > 4000
    assert book == clean


def test_the_manual_piezometers_and_their_register(shared):
    folder = shared / "files/manual-piezometers"
    flows = "".join(f'[[points]]\nid = "vazao_0{number}"\nquantity = "flow"\n' for number in range(1, 5))
    site = parse_site(
        """
        site = { id = "manual", structure = "embankment", timezone = "America/Sao_Paulo" }
        loads = { reservoir_level = "regua", rainfall = "pluv_01" }
        [files]
        time = "data_med"
        point = "cod_inst"
        value = ["valor", "vlr_plu"]
        status = ["situacao", "condicao"]
        dry = "SECO"
        not_read = "Não Realizada"
        [[point_tables]]
        file = "instrumentos.csv"
        columns = { id = "cod_inst", dry_level = "cota_fundo" }
        quantity = "piezometric_level"
        """
        + flows,
        folder,
    )
    files = [folder / "medicoes.csv", folder / "pluviometria.csv"]
    table = read_files(site, files)
    assert table.counts.total() == sum(len(file.read_bytes().splitlines()) - 1 for file in files)
    assert {each.reason for each in table.rejected} == {"conflict"}
    rows = listed(site, table.readings)
    assert ("piez_03", "2005-02-10T09:40:00Z", 937.946) in rows
    assert ("piez_01", "2005-02-10T09:40:00Z", "not_read") in rows
    assert ("piez_02", "2005-02-10T09:40:00Z", "dry") in rows  # 911.91 is below its tip
    assert (table.readings.status == Status.DRY).sum() > 1400


@pytest.mark.parametrize(
    ("file", "channel", "values"),
    [("Hourly", "AirT_C(42)", [26.29, 25.14, 23.64]), ("Daily", "PTemp_C_Max", [39.16, 40.91])],
)
def test_campbell_tables(shared, file, channel, values):
    site = dam(f'device = "TestLogger"\nchannel = "{channel}"')
    table = read_files(site, [shared / f"files/toa5/TestLogger_{file}_1.dat"])
    assert (table.readings.value.tolist(), table.rejected) == (values, [])
    assert set(np.diff(table.readings.time)) == {clock.HOUR if file == "Hourly" else clock.DAY}


@pytest.mark.parametrize("server", ["ChirpStack", "ThingsStackIndustries"])
def test_an_uplink_without_a_decoded_payload_asks_for_the_codec(shared, decode, server):
    _, (rejection,) = decode((shared / f"files/lorawan/{server}_uplink.json").read_bytes())
    assert rejection.reason == "no_codec"
    assert "codec" in rejection.message
