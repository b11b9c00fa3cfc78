"""A site's state plus readings gives forecasts and alarms. The engine knows no server, file or wall clock."""

from damstream.engine.core import Engine, outlives_the_store
from damstream.engine.output import Output
from damstream.engine.progress import Progress
from damstream.engine.rewind_queue import RewindJob
from damstream.state import Changes

__all__ = ["Changes", "Engine", "Output", "Progress", "RewindJob", "outlives_the_store"]
