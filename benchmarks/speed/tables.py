"""The figures as the tables of docs/performance.md and of the README."""

import re

_NAMES = {
    "damstream": "damstream",
    "aiokafka": "Control: aiokafka alone",
    "bytewax": "Bytewax",
    "quix": "Quix Streams",
    "faust": "stock Faust",
}
_FORMS = {"single": "1", "scan": "50"}
_SIZES = {
    "worker_mb": "Worker, settled (MB)",
    "worker_peak_mb": "Worker, at its peak (MB)",
    "redis_kb_a_point": "Redis, settled (KB a point)",
    "redis_peak_kb_a_point": "Redis, at its peak (KB a point)",
}
_REFRESHES = {
    "cold": "Cold: regions and the first fit",
    "warm_refit": "Warm: the monthly refit",
    "warm_regroup": "Warm: regions redrawn, and a refit",
}


def _table(head, rows):
    def cell(value):
        if isinstance(value, float):
            return f"{value:,.{2 if value < 10 else 1 if value < 100 else 0}f}"
        return f"{value:,}" if isinstance(value, int) else value

    return "\n".join(f"| {' | '.join(map(cell, row))} |" for row in [head, ["---"] * len(head), *rows])


def race(results):
    head = "Readings a message", "Engine", "Runs", "CPU, µs", "Wall, µs", "Broker's CPU, µs"
    rows = [
        (
            *(_FORMS[form], _NAMES[name], len(cost["each_cpu"]), cost["cpu"], cost["wall"], cost["broker_cpu"]),
            *(cost[each] / costs["damstream"][each] for each in ("cpu", "wall")),
        )
        for form, costs in results["race"].items()
        for name, cost in costs.items()
    ]
    return _table((*head, "CPU over damstream's", "Wall over damstream's"), rows)


def vs_fastest_peer(results):
    """For the README."""
    rows = [
        (
            _FORMS[form],
            *(costs["damstream"][each] for each in ("cpu", "wall")),
            *(results[ratios][form] for ratios in ("vs_fastest_peer", "vs_fastest_peer_wall")),
            *(costs["aiokafka"][each] / costs["damstream"][each] for each in ("cpu", "wall")),
        )
        for form, costs in results["race"].items()
    ]
    ratios = (f"{who}'s {cost} over that" for who in ("Fastest peer", "Plain aiokafka") for cost in ("CPU", "wall"))
    return _table(("Readings a message", "damstream's CPU, µs", "Its wall, µs", *ratios), rows)


def backtests(results):
    rows = [
        (
            *("`{}`, {}".format(*case.split()) + " (0.1.0 timed earlier)" * found["reused"], found["release"]["wall"]),
            *(found["now"]["wall"], found["now"]["cpu"], found["release"]["wall"] / found["now"]["wall"]),
        )
        for case, found in sorted(results["backtests"].items(), key=lambda pair: ("simulated" not in pair[0], pair[0]))
    ]
    return _table(("", "0.1.0, wall s", "Now, wall s", "Now, CPU s", "Times as fast"), rows)


def cold_start(results):
    first, again = results["cold_start"].values()
    return f"The first run after an install also compiles, which takes {first - again:.0f} s more."


def wrong_keys(results):
    rows = [(_FORMS[form], cost["cpu"], cost["wall"]) for form, cost in results["wrong_keys"].items()]
    return _table(("Readings a message", "CPU, µs", "Wall, µs"), rows)


def scale(results):
    least = next(iter(results["scale"].values()))["cpu"]
    rows = [(int(points), c["cpu"], c["redis_cpu"], c["cpu"] / least) for points, c in results["scale"].items()]
    return _table(("Points", "CPU, µs", "Of which Redis", "Over the smallest"), rows)


def latency(results):
    found = results["latency"]
    rows = [
        (
            name,
            *(found[key][each] for each in ("p50_ms", "p99_ms", "worst_ms")),
            found[key]["p99_ms"] / found["relay"]["p99_ms"],
        )
        for key, name in (("damstream", "damstream"), ("relay", "Bare relay"))
    ]
    return _table(("", "Median, ms", "p99, ms", "Worst, ms", "p99 over the relay's"), rows)


def storm(results):
    rows = [(r["points"], "Yes" if r["modelled"] else "No", r["seconds"], r["records"]) for r in results["storm"]]
    return _table(("Points", "Models", "CPU, s", "Alarm records"), rows)


def derived(results):
    rows = [
        (_FORMS[form], *c.values(), c["with_derived"] / c["measured"] - 1) for form, c in results["derived"].items()
    ]
    sites = "1,000 measured, ms", "With 1,000 derived, ms", "2,000 measured, ms"
    return _table(("Readings a message", *sites, "Share that the derived add"), rows)


def core_share(results):
    shares = results["core_share"]
    rows = ("Nothing", 100 * shares["idle"]), ("One reading a second", 100 * shares["trickle"])
    return _table(("Input", "% of one core"), rows)


def memory(results):
    return _table(("", "Largest in two quarters"), [(name, results["memory"][key]) for key, name in _SIZES.items()])


def soak(results):
    years, growth = results["soak"]["years"], results["soak"]["growth"]
    rows = [(name, *(year[key] for year in years), growth[key]) for key, name in _SIZES.items()]
    return _table(("Year", *range(1, len(years) + 1), "Last over second"), rows)


def refresh(results):
    rows = [(_REFRESHES[key], seconds["cpu"], seconds["wall"]) for key, seconds in results["refresh"].items()]
    return _table(("Refresh", "CPU, s", "Wall, s"), rows)


def refit(results):
    cold, warm, others = results["refit"].values()
    rows = [("damstream", cold, warm, "", "")]
    rows += [(f"`{name}`", first, later, first / cold, later / warm) for name, (first, later) in others.items()]
    return _table(("", "First fit, CPU s", "Monthly refit, CPU s", "First fit over ours", "Refit over ours"), rows)


def _by_size(found, unit):
    rows = [(name, took, found["tenfold"][name]) for name, took in found["usual"].items()]
    return _table(("", f"30 points, {unit}", f"300 points, {unit}"), rows)


def commands(results):
    return _by_size(results["commands"], "s")


def routes(results):
    return _by_size(results["routes"], "ms")


def machine(results):
    return f"Measured on {results['machine']}."


def tables(results):
    """Each table that there are figures for, by name."""
    makers = machine, backtests, cold_start, race, vs_fastest_peer, wrong_keys, scale, storm, latency, core_share
    makers += derived, memory, soak, refresh, refit, commands, routes
    return {make.__name__: make(results) for make in makers if make.__name__ in results}


def fill_in(page, results):
    """The page, with what stands between `<!-- NAME -->` and `<!-- end -->` replaced by that table."""
    found = tables(results)

    def filled(block):
        return f"<!-- {block[1]} -->\n{found[block[1]]}\n<!-- end -->" if block[1] in found else block[0]

    return re.sub(r"<!-- (\w+) -->.*?<!-- end -->", filled, page, flags=re.S)
