"""A model version: the immutable result of a refresh, and its stored form."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec
import numpy as np
import safetensors.numpy

from dammodels.data import Floats, Indices
from dammodels.forecast.forecaster import Forecaster, Tensors


class Regions(NamedTuple):
    points: tuple[str, ...]
    label: Indices  # -1 for a point not yet placed
    probability: Floats
    tensors: Tensors  # what the next regrouping starts from


class Origin(msgspec.Struct, frozen=True):
    """What a version was made from. Times are event times."""

    number: int
    time: int  # of the latest reading then taken in
    grouped: int  # when the regions were last drawn afresh
    points: tuple[str, ...]
    loads: dict[str, str]  # channel by role
    site_requests: int  # how many requests for a refit it answers, from the engine and from the alarm rules
    alarm_requests: int
    departures: list[str]  # only at the end of a history load


class Version(NamedTuple):
    origin: Origin
    forecaster: Forecaster
    regions: Regions

    @property
    def number(self) -> int:
        return self.origin.number

    @property
    def time(self) -> int:
        return self.origin.time

    @property
    def points(self) -> tuple[str, ...]:
        return self.origin.points

    def renamed(self, ids: Mapping[str, str]) -> "Version":
        points = tuple(ids.get(point, point) for point in self.points)
        loads = {role: ids.get(load, load) for role, load in self.origin.loads.items()}
        origin = msgspec.structs.replace(self.origin, points=points, loads=loads)
        return Version(origin, self.forecaster, self.regions._replace(points=points))

    def encode(self) -> bytes:
        tensors = {
            "origin": np.frombuffer(msgspec.json.encode(self.origin), np.uint8),
            "label": self.regions.label,
            "probability": self.regions.probability,
            **{f"forecaster/{name}": tensor for name, tensor in self.forecaster.tensors().items()},
            **{f"regions/{name}": tensor for name, tensor in self.regions.tensors.items()},
        }
        return safetensors.numpy.save({name: np.asarray(tensor, order="C") for name, tensor in tensors.items()})

    @classmethod
    def decode(cls, data: bytes) -> "Version":
        tensors = safetensors.numpy.load(data)

        def under(prefix: str) -> Tensors:
            return {name.removeprefix(prefix): tensors[name] for name in sorted(tensors) if name.startswith(prefix)}

        origin = msgspec.json.decode(tensors["origin"].tobytes(), type=Origin)
        regions = Regions(origin.points, tensors["label"], tensors["probability"], under("regions/"))
        return cls(origin, Forecaster.from_tensors(under("forecaster/")), regions)
