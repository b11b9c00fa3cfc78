"""Small dams for tests that need no model."""

START = 1_700_006_400  # a midnight, so that a day's readings set no refresh off


def site_file(folder, name="weir", points=("P1", "P2"), load_wait=None, cadence=None):
    """Each point has a limit at 100. With a `load_wait`, the site has a reservoir level."""
    text = f'[site]\nid = "{name}"\nstructure = "gravity"\n[model]\nregions = "one"\n'
    if load_wait:
        text += f'load_wait = "{load_wait}"\n[loads]\nreservoir_level = "level"\n'
    for point in points:
        text += f'[[points]]\nid = "{point}"\nquantity = "flow"\nunit = "l/s"\nlimit = {{ critical_high = 100 }}\n'
        text += f'cadence = "{cadence}"\n' if cadence else ""
    folder.mkdir(exist_ok=True)
    (folder / f"{name}.toml").write_text(text)
    return folder / f"{name}.toml"


def reading(number, value=None, site="weir", point="P1"):
    return {"site": site, "point": point, "time": START + number, "value": 50 + number % 7 if value is None else value}


def action(name, site="weir", **fields):
    return {"action": name, "site": site, "id": f"{name}-1", "who": "Duty engineer", "why": "a test"} | fields


def is_limit(alarm):
    return alarm["kind"] == "limit"


def identities(forecasts):
    return {(each["site"], each["point"], each["time"], each["revision"]) for each in forecasts}
