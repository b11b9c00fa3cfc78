import asyncio

from damstream.gateway import sources


class Taken(list):
    async def take_rejections(self, rejected):
        self.extend(rejected)


async def test_a_lasting_outage_is_reported_once_to_each_site_and_a_working_source_never(monkeypatch):
    monkeypatch.setattr(sources, "OUTAGE_AFTER", 0.05)
    taken, polls = Taken(), []

    class Source:
        @property
        def problem(self):
            polls.append(len(taken))
            return "refused" if len(polls) > 30 else None

        async def run(self):
            await asyncio.Future()

    reporting = asyncio.create_task(sources.ReportedSource("mqtt", Source(), ["weir", "arch"], taken).run())
    while len(polls) < 120:
        await asyncio.sleep(0.01)
    reporting.cancel()
    assert not any(polls[:31])
    assert [(each.site, each.reason) for each in taken] == [("weir", "input_gap"), ("arch", "input_gap")]
    assert taken[0].message == "No reading can be fetched from the source mqtt: refused"
