from datetime import datetime

from damstream import clock
from damstream.site.file import parse_site
from damstream.types.readings import Status


def at(text):
    return clock.from_datetime(datetime.fromisoformat(text))


NOW = at("2025-06-01T00:00:00Z")
T = "2024-05-13T06:00:00Z"


def dam(more="", timezone="UTC", id="dam"):
    """`more` continues the last point, P2."""
    return parse_site(f"""
        [site]
        id = "{id}"
        structure = "arch"
        timezone = "{timezone}"
        [loads]
        reservoir_level = "H"
        [[points]]
        id = "P1"
        quantity = "displacement"
        unit = "mm"
        [[points]]
        id = "P2"
        quantity = "strain"
        {more}
    """)


def listed(site, readings):
    return [
        (site.channels[channel].id, clock.rfc3339(time), Status(status).name.lower() if status else value)
        for channel, time, value, status in zip(*(column.tolist() for column in readings[:4]), strict=True)
    ]
