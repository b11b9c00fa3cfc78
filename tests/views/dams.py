"""Simulated dams to look at, and what a report holds of them."""

import csv
import json
import re
from urllib.parse import quote

import msgspec

from damstream.clock import DAY, rfc3339
from damstream.engine import Engine
from damstream.http.credentials import Credential, digest
from damstream.refresh import refresh
from damstream.simulate import END, Fault, simulate

TOKEN = "s3cret"
CREDENTIALS = {"Ana <Ruiz>": Credential(["operate"], digest("ana")), "guest": Credential(["read"], digest("guest"))}
SITE = "</title><i>dam"
SITE_PATH = f"/sites/{quote(SITE, safe='')}"
SCRIPT = "</script><script>document.title='run'</script>"
FORMULA = "=1+1"
NAMES = [SCRIPT, FORMULA, '<img src=x onerror="alert(1)">', "a&b=c #/\\?", "大坝 P5", "P6"]
RESPONSE = "<b>Call</b> the duty engineer."
STEP = END - 20 * DAY


def write_awkward_dam(folder):
    """Six points with names that are not plain, the first two of which step. The last has no position."""
    ids = [point.id for point in simulate(6, 0.1, 1).site.points]
    dam = simulate(6, 3, 1, faults=[Fault("step", point, STEP) for point in ids[:2]], gaps=0)
    lines = [
        f'[site]\nid = "{SITE}"\nstructure = "arch"\ntimezone = "Asia/Shanghai"',
        '[model]\nregions = "one"\nrefit_every = "1y"',
        '[loads]\nreservoir_level = {id = "level", unit = "m"}\nair_temperature = "air"\nrainfall = "rain"',
    ]
    for name, point in zip(NAMES, dam.site.points, strict=True):
        keys = {"id": name, "quantity": point.quantity, "unit": point.unit, "response": RESPONSE}
        keys |= {} if name == NAMES[-1] else {"position": point.position}
        lines += ["[[points]]", *(f"{key} = {json.dumps(value)}" for key, value in keys.items())]
    (folder / "site.toml").write_text("\n".join(lines))

    channels, live = ["level", "air", "rain", *NAMES], dam.readings.time >= END - 60 * DAY
    for name, rows in {"past": ~live, "live": live}.items():
        with (folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            columns = zip(*dam.readings.take(rows)[:3], strict=True)
            records = [(rfc3339(time), channels[channel], value) for channel, time, value in columns]
            csv.writer(file).writerows([("time", "point", "value"), *records])


def large_dam():
    """The engine of a dam of 964 points, one of which has stepped, and its alarm changes."""
    dam = simulate(964, 1.2, 2, faults=[Fault("step", onset=END - 4 * DAY)], gaps=0)
    model = msgspec.structs.replace(dam.site.model, regions="one", load_wait="0s")
    engine, live = Engine.create(msgspec.structs.replace(dam.site, model=model)), dam.readings.time >= END - 8 * DAY
    engine.step(dam.readings.take(~live), END, history=True)
    engine.take_up(refresh(engine), END)
    return engine, engine.step(dam.readings.take(live), END).alarms


def document(report):
    return json.loads(re.search(r'id="document">(.*)</script>', report.read_text(encoding="utf-8"))[1])
