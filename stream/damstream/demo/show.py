"""What the demo prints."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from damstream import clock
from damstream.demo.detection import Detections
from damstream.simulate import Simulation
from damstream.types.records import Forecast


def _table(title: str, *columns: str) -> Table:
    return Table(*columns, title=title, title_justify="left", title_style="bold", box=box.SIMPLE_HEAD, pad_edge=False)


def show_regions(console: Console, dam: Simulation, regions: dict[str, int]) -> None:
    planted = {point.id: int(region) for point, region in zip(dam.site.points, dam.regions, strict=True)}
    members = defaultdict(list)
    for point, region in regions.items():
        members[region].append(point)
    title = f"Regions: {len(members)} found, {len(set(planted.values()))} planted"
    table = _table(title, "Region", "Points", "From one planted region")
    for region, points in sorted(members.items()):
        [(_, most)] = Counter(planted[point] for point in points).most_common(1)
        table.add_row(str(region), " ".join(points), f"{most} of {len(points)}")
    console.print(table)


def show_forecasts(console: Console, dam: Simulation, forecasts: Sequence[Forecast]) -> None:
    faulty = {fault.point for fault in dam.faults}
    latest = {forecast.point: forecast for forecast in forecasts}
    # A healthy point of each quantity, and a faulty one of each kind that lasts.
    shown = {point.quantity: point.id for point in dam.site.points if point.id not in faulty}
    shown |= {fault.kind: str(fault.point) for fault in dam.faults if fault.kind in ("step", "drift")}
    table = _table("Forecasts: the latest readings", "Point", "", "Read", "Expected", "95% band", "Score")
    for label, point in shown.items():
        each, unit = latest[point], dam.site.channels[dam.site.index[point]].unit
        if each.expected is not None:
            numbers = f"{each.expected:.2f}", f"{each.lower:.2f} to {each.upper:.2f}", f"{each.score:+.1f}"
            table.add_row(point, label.replace("_", " "), f"{each.value:.2f} {unit}", *numbers)
    console.print(table)
    scores = [each.score for each in forecasts if each.point not in faulty and each.score is not None]
    inside = sum(abs(score) <= 1.96 for score in scores) / max(len(scores), 1)
    console.print(f"The 95% band held {inside:.0%} of the healthy points' {len(scores):,} readings.\n")


def show_alarms(console: Console, detections: Detections) -> None:
    table = _table("Alarms", "Planted fault", "Point", "From", "Alarmed as", "After")
    for outcome in detections.outcomes:
        fault, kinds = outcome.fault, dict.fromkeys(alarm.kind for alarm in outcome.alarms)
        result = (", ".join(kinds), f"{outcome.days} d") if kinds else ("[bold red]MISSED[/]", "")
        table.add_row(fault.kind, fault.point, clock.rfc3339(fault.onset or 0)[:10], *result)
    console.print(table)
    example = [outcome.alarms[0] for outcome in detections.outcomes if outcome.alarms and outcome.fault.kind == "step"]
    for heading, alarms in [
        ("The step's alarm", example),
        ("Region alarm", detections.regional),
        ("Notice", detections.notices),
        ("False alarm", detections.false),
    ]:
        for alarm in alarms:
            console.print(f"{heading}: {alarm.message}\n", markup=False)
    caught = sum(bool(outcome.alarms) for outcome in detections.outcomes)
    console.print(
        f"Faulty points alarmed: {caught} of {len(detections.outcomes)}. False alarms: {len(detections.false)}.",
        style="bold",
    )
