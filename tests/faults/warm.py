"""Imported once by the process that victims are forked from, so that none spends seconds on loading its code."""

import tempfile
from pathlib import Path

import tests.faults.victim  # noqa: F401
from damstream import clock
from damstream.engine import Engine
from damstream.intake.messages import Decoder
from damstream.refresh import refresh
from damstream.site.file import load_site
from tests.faults.traffic import POINTS, Traffic
from tests.service.dams import site_file


def _score_a_site():
    with tempfile.TemporaryDirectory() as folder:
        site = load_site(site_file(Path(folder), points=POINTS, load_wait="2s"))
    engine, traffic, now = Engine.create(site), Traffic([site.id], 0), clock.wall()

    def take(messages):
        for batch in Decoder({site.id: site}).decode([each.payload for each in messages], now, str).batches:
            engine.step(batch.readings, now, history=batch.history).forecasts.encoded()

    take([traffic.history(site.id)])
    engine.take_up(refresh(engine), now)
    for messages, corrections in traffic.last_hours():
        take(messages + corrections)
    Engine.restore(engine.changes().put.items()).tick(now)


_score_a_site()
