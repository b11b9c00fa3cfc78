"""A simulated arch dam with planted regions, trends and faults."""

from damstream.simulate.faults import KINDS, Fault
from damstream.simulate.simulation import END, Simulation, simulate

__all__ = ["END", "KINDS", "Fault", "Simulation", "simulate"]
