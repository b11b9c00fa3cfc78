"""Simulated dams as the partitioners see them."""

from functools import cache

import numpy as np

from dammodels.regions.partition import Survey
from damstream.clock import DAY
from damstream.engine.history import history_of
from damstream.refresh.regroup import survey_of
from damstream.simulate import END, simulate

simulated = cache(simulate)


def history(dam, days_early=0):
    return history_of(dam.site, dam.readings.take(dam.readings.time < END - days_early * DAY))


def survey(dam, days_early=0):
    return survey_of(dam.site, history(dam, days_early), indicators=True)


def plain(points=18, seed=0):
    """Three families that any method should tell apart, by series, position and indicators alike."""
    rng, truth = np.random.default_rng(seed), np.arange(points) % 3
    angle = np.linspace(0, 2 * np.pi, 365)
    shapes = np.array([np.sin(angle), np.cos(angle), np.sin(3 * angle)])
    noisy = shapes[truth] + rng.normal(0, 0.05, (points, 365))
    readings = rng.normal(0, 100, (points, 1)) + rng.lognormal(0, 1, (points, 1)) * noisy
    readings[rng.random(readings.shape) < 0.05] = np.nan
    position = 50 * np.eye(3)[truth] + rng.normal(0, 5, (points, 3))
    indicators = np.eye(3)[truth] + rng.normal(0, 0.01, (points, 3))
    return Survey(readings, position, ["displacement"] * points, np.ones(points), indicators), truth
