"""Compiling the scoring loops before a host takes input.

After an install that takes longer than Kafka waits for a worker, and the first alarm should not wait for it either.
"""

from damstream import clock
from damstream.engine import Engine
from damstream.intake.messages import Decoder
from damstream.types.site import Load, Point, Site


def warm_up() -> None:
    """Take one message through a site that is then thrown away."""
    level, point = Load(id="H", role="reservoir_level"), Point(id="P", quantity="flow")
    site, now = Site(id="warm-up", structure="arch", loads=(level,), points=(point,)), clock.wall()
    message = b'{"site": "warm-up", "time": %d, "values": {"H": 1, "P": 1}}' % (now // clock.SECOND)
    (batch,) = Decoder({site.id: site}).decode([message], now, str).batches
    engine = Engine.create(site)
    engine.step(batch.readings, now).forecasts.encoded()
    engine.changes()
