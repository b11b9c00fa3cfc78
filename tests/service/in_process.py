"""`serve` in the test's own process, which starts at once and whose engine can be spoiled."""

import asyncio
import json
from contextlib import asynccontextmanager

from damstream.serve.standalone import Standalone
from damstream.service.host import Host, Settings
from damstream.site.watched import WatchedFile
from damstream.store import open_store


class InProcess(Standalone):
    async def post(self, *messages):
        return await self.take_messages([json.dumps(each).encode() for each in messages], str)

    async def reloaded(self):
        """Wait for the lease that follows a failed commit."""
        await until(lambda: self.host.health.ready and not self.host.lease.ended)

    def log(self, name, site="weir"):
        return [json.loads(line) for _, line in self.host.store.read_log(site, name)]

    def service_alarms(self, site="weir"):
        return [each for each in self.log("alarms", site) if each["kind"] == "service" and not each["point"]]


@asynccontextmanager
async def serving(address, *files, prefix="dam", **settings):
    with open_store(address, prefix) as store, store.archive() as archive:
        serve = InProcess(
            Host([WatchedFile(file, only_copy=True) for file in files], store, archive, Settings(**settings))
        )
        running = asyncio.create_task(serve.run())
        await until(lambda: serve.loaded.is_set() or (running.done() and running.result()))
        try:
            yield serve
        finally:
            running.cancel()
            await asyncio.wait([running])


async def until(check):
    async with asyncio.timeout(30):
        while not check():
            await asyncio.sleep(0.01)
