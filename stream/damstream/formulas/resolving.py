"""A site's formulas with their names looked up, and the order in which they build on each other."""

from difflib import get_close_matches
from graphlib import CycleError, TopologicalSorter
from itertools import chain
from typing import NamedTuple

from msgspec import structs

from damstream.clock import duration
from damstream.errors import InputError
from damstream.formulas.evaluation import Term
from damstream.formulas.language import check_quoting, parse, quoted
from damstream.types.site import Feed, Site

MOST_TIERS = 20


class Resolved(NamedTuple):
    channel: int  # whose value or bound it gives
    shape: Term
    inputs: tuple[int, ...]
    numbers: tuple[float, ...]


class SiteFormulas(NamedTuple):
    tiers: list[list[Resolved]]  # of the derived channels. Each builds only on those before it
    bounds: dict[str, list[Resolved]]  # by the bound's name


def resolve(site: Site) -> SiteFormulas:
    """Raises InputError, with the place and the fix, for a formula that is wrong."""
    derived, found = dict[int, Resolved](), SiteFormulas([], {})
    if not site.has_formulas:
        return found
    awkward = [id for id in site.index if quoted(id) != id]

    def resolved(number: int, key: str, text: str) -> Resolved:
        try:
            try:
                shape, names, numbers = parse(text)
            except InputError:
                check_quoting(text, awkward)
                raise
            check_quoting(text, awkward)
            inputs = tuple(_channel(site, name) for name in names)
            if number in inputs and key != "formula":
                raise InputError("a limit cannot depend on the value that it limits; name only other points and loads")
            if not inputs and key == "formula":
                raise InputError("it names no point or load, so it would never have a reading")
        except InputError as error:
            raise InputError(f"{_named(site, number)}: `{key}`: {error}") from None
        return Resolved(number, shape, inputs, numbers)

    for number, channel in enumerate(site.channels):
        for name, text in channel.limit.formulas.items():
            found.bounds.setdefault(name, []).append(resolved(number, f"limit.{name}", text))
        if channel.formula is not None:
            derived[number] = resolved(number, "formula", channel.formula)
    for tier in _tiers(site, derived):
        found.tiers.append([derived[number] for number in tier])
    return found


def check_formulas(site: Site) -> None:
    """As `resolve`, and also the keys that do not go with a formula."""
    for number, channel in enumerate(site.channels):
        if channel.rate.formulas:
            raise InputError(f"{_named(site, number)}: the bounds of `rate` must be numbers; only `limit` has formulas")
        if channel.formula is not None and channel.feeds != (Feed(),):
            key = next(
                (key for key, value in structs.asdict(channel.feeds[-1]).items() if _is_set(key, value)), "since"
            )
            raise InputError(
                f"{_named(site, number)}: a `formula` gives its values, so it has no "
                f"`{key.replace('since', 'changes')}`; give that to its inputs"
            )
        if channel.formula is not None and not duration(channel.within):
            raise InputError(f"{_named(site, number)}: `within` must be longer than zero")
    formulas = resolve(site)
    for formula in chain(*formulas.tiers, *formulas.bounds.values()):
        for input in (site.channels[number] for number in formula.inputs):
            if input.retired < site.channels[formula.channel].retired:  # a bound would stay at its last value for ever
                raise InputError(
                    f"{_named(site, formula.channel)}: a formula needs {input.id}, which is retired; "
                    "retire both by the same date, or name another input"
                )


def without_formulas(site: Site) -> Site:
    """For reading a plan, which may give a derived load's values."""
    return structs.replace(site, loads=tuple(structs.replace(load, formula=None) for load in site.loads))


def _is_set(key: str, value: object) -> bool:
    return value != getattr(Feed(), key)


def _tiers(site: Site, derived: dict[int, Resolved]) -> list[list[int]]:
    sorter, tiers = TopologicalSorter({n: derived.keys() & each.inputs for n, each in derived.items()}), []
    try:
        sorter.prepare()
    except CycleError as error:
        circle = " needs ".join(site.channels[number].id for number in reversed(error.args[1]))
        raise InputError(f"the formulas go round in a circle: {circle}; take one of them out of it") from None
    while ready := sorted(sorter.get_ready()):
        tiers.append(ready)
        if len(tiers) > MOST_TIERS:
            raise InputError(f"{_named(site, ready[0])}: over {MOST_TIERS} formulas build on each other; join some")
        sorter.done(*ready)
    return tiers


def _channel(site: Site, name: str) -> int:
    if (number := site.index.get(site.current_id(name))) is None:
        ids = {id.casefold(): id for id in site.index}
        near = get_close_matches(name.casefold(), ids, 1)
        fix = f"did you mean {quoted(ids[near[0]])}?" if near else "add it to the site file, as a point or a load"
        raise InputError(f"no point or load has the id {name!r}; {fix}")
    return number


def _named(site: Site, number: int) -> str:
    return f"{'load' if number < len(site.loads) else 'point'} {site.channels[number].id!r}"
