import asyncio

from damstream.gateway.source_outage import report_source_outages


class Taken(list):
    async def take_rejections(self, rejected):
        self.extend(rejected)


async def test_a_lasting_outage_is_reported_once_to_each_site_and_a_working_source_never():
    taken, polls = Taken(), []

    def problem():
        polls.append(len(taken))
        return "refused" if len(polls) > 30 else None

    reporting = asyncio.create_task(report_source_outages("mqtt", problem, ["weir", "arch"], taken, after=0.05))
    while len(polls) < 120:
        await asyncio.sleep(0.01)
    reporting.cancel()
    assert not any(polls[:31])
    assert [(each.site, each.reason) for each in taken] == [("weir", "input_gap"), ("arch", "input_gap")]
    assert taken[0].message == "No reading can be fetched from the source mqtt: refused"
