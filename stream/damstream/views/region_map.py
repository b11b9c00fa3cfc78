"""The map of a dam's regions: where the points lie, and how each region moves."""

from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.gridspec import GridSpecBase

from dammodels.data import Floats, Indices
from dammodels.regions.features import principal
from dammodels.regions.series import Series
from damstream.types.site import Site

_COLOURS = colormaps["tab10"].colors  # type: ignore[attr-defined]
_MARKERS = "os^DvPX"  # with ten colours, 70 regions look different
_MOST_NAMED = 40  # points; more names than this hide the map
_MOST_PANELS = 80


def draw_map(path: Path, site: Site, label: Indices, series: Series) -> None:
    """Above, the points in elevation or, without positions, by likeness. Below, each region's standardised series."""
    regions = np.unique(label)[:_MOST_PANELS]
    columns = min(len(regions), 10 if len(regions) > 20 else 4)
    rows = -(-len(regions) // columns)
    below = rows * min(1.8, 9 / columns)
    figure = Figure(figsize=(13, 6 + below), layout="constrained")
    halves = figure.add_gridspec(2, height_ratios=(6, below))
    _draw_points(figure.add_subplot(halves[0]), site, label, series)
    _draw_series(figure, halves[1].subgridspec(rows, columns), regions, label, series)
    figure.savefig(path, dpi=110)


def _draw_points(axes: Axes, site: Site, label: Indices, series: Series) -> None:
    place, (across, up), note = _places(site, series)
    shown = np.isfinite(place).all(axis=1)
    few = shown.sum() <= _MOST_NAMED
    for region in np.unique(label[shown]):
        inside, colour = shown & (label == region), _colour(region)
        x, y = place[inside].T
        marker = _MARKERS[region // len(_COLOURS) % len(_MARKERS)]
        axes.scatter(x, y, color=colour, marker=marker, s=70 if few else 16, label=f"region {region}")
        if not few:
            box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "edgecolor": colour, "linewidth": 1.5}
            axes.annotate(str(region), (np.median(x), np.median(y)), ha="center", va="center", bbox=box, size=9)
    if few:
        for point, at in zip(site.points, place, strict=True):
            axes.annotate(point.id, at, xytext=(6, 4), textcoords="offset points", size=8, parse_math=False)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    axes.margins(0.06)
    axes.set(xlabel=across, ylabel=up)
    axes.set_title(f"Regions of {site.id}{note}", parse_math=False)


def _places(site: Site, series: Series) -> tuple[Floats, tuple[str, str], str]:
    position = np.array([point.position or (np.nan,) * 3 for point in site.points], float)
    known = np.isfinite(position).all(axis=1)
    if known.mean() < 0.5:
        shapes = principal(series.values - series.values.mean(axis=0), 2) / np.sqrt(series.values.shape[1])
        return shapes, ("First principal component", "Second principal component"), ", by likeness of the series"
    plan = position[:, :2] - position[known, :2].mean(axis=0)
    axis = np.linalg.svd(plan[known], full_matrices=False)[2][0]
    along = plan @ (axis * np.sign(axis[np.abs(axis).argmax()]))
    note = "" if known.all() else f" ({np.count_nonzero(~known)} without a position not shown)"
    return np.column_stack([along, position[:, 2]]), ("Along the longest horizontal axis (m)", "Elevation (m)"), note


def _draw_series(figure: Figure, grid: GridSpecBase, regions: Indices, label: Indices, series: Series) -> None:
    for cell, region in enumerate(regions):
        axes, inside = figure.add_subplot(grid[cell], xticks=[], yticks=[]), label == region
        lines = [
            np.column_stack([np.flatnonzero(seen), own[seen]]) for own, seen in zip(*series.take(inside), strict=True)
        ]
        axes.add_collection(LineCollection(lines, color=_colour(region), linewidth=0.7, alpha=0.6))
        axes.autoscale()
        axes.set_title(f"{region}: {inside.sum()} point{'s' * int(inside.sum() > 1)}", size=9, pad=2)


def _colour(region: int) -> tuple[float, float, float]:
    return _COLOURS[region % len(_COLOURS)]
