"""Sends a test alarm down every route."""

import asyncio
from typing import NamedTuple

import aiohttp

from damstream.notify import own_alarms
from damstream.notify.destinations import Destinations
from damstream.notify.digest import reaches
from damstream.notify.sink import Route, Undelivered
from damstream.types.records import Level


class RouteResult(NamedTuple):
    route: str
    arrived: bool | None  # None if the route is not for this site or level
    detail: str


async def check_routes(destinations: Destinations, site: str | None, level: Level) -> list[RouteResult]:
    """Send the test alarms. With no site, each route gets an alarm of a site that it takes."""

    async def try_route(route: Route) -> RouteResult:
        named = site or route.any_site
        if not route.takes(named) or not reaches(level, route.lowest):
            return RouteResult(route.name, None, f"it does not take {level} alarms of {named}")
        try:
            return RouteResult(route.name, True, await route.open(named, {}).test(own_alarms.test(named, level)))
        except Undelivered as error:
            return RouteResult(route.name, False, str(error))

    async with aiohttp.ClientSession() as session:
        return await asyncio.gather(*map(try_route, destinations.routes(session, healthy=lambda: True)))
