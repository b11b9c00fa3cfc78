"""The site's configuration. `damstream.site.file` reads it from a site file."""

from damstream.site.schema import AlarmSettings, Bounds, Channel, Load, ModelSettings, Point, Site

__all__ = ["AlarmSettings", "Bounds", "Channel", "Load", "ModelSettings", "Point", "Site"]
