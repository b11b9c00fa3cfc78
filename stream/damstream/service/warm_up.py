"""Compiling the scoring loops before a host takes input.

After an install that takes longer than Kafka waits for a worker, and the first alarm should not wait for it either.
"""

from damstream import clock
from damstream.engine import Engine
from damstream.intake.messages import Decoder
from damstream.types.site import Bounds, Load, Point, Site


def warm_up() -> None:
    """Take one message, with a breach in it, and a correction through a site that is then thrown away."""
    level, limit = Load(id="H", role="reservoir_level"), Bounds(warning_high=0)
    points = tuple(Point(id=id, quantity="flow", position=(0, 0, 0), limit=limit) for id in "PQ")
    site, now = Site(id="warm-up", structure="arch", loads=(level,), points=points), clock.wall()
    message = b'{"site": "warm-up", "time": %d, "values": {"H": 1, "P": 1}}' % (now // clock.SECOND)
    (batch,) = Decoder({site.id: site}).decode([message], now, str).batches
    engine = Engine.create(site)
    engine.step(batch.readings, now).forecasts.encoded()
    engine.step(batch.readings._replace(value=-batch.readings.value), now)
    engine.rewind(now)
    engine.changes()
