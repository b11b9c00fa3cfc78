"""The alarm rules, one module each. Every module in this folder is found and used; no list names them."""

from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from damstream.alarms.rule import Rule


def all_rules() -> tuple[type[Rule], ...]:
    """Every rule's class, in the order in which they report."""
    return _defined_in(tuple(__path__))


def kinds() -> list[str]:
    return list(dict.fromkeys(rule.kind for rule in all_rules()))


@cache
def _defined_in(folders: tuple[str, ...]) -> tuple[type[Rule], ...]:
    modules = [import_module(f"{__name__}.{found.name}") for found in iter_modules(folders)]
    rules = [
        member
        for module in modules
        for member in vars(module).values()
        if isinstance(member, type) and issubclass(member, Rule) and member.__module__ == module.__name__
    ]
    return tuple(sorted(rules, key=lambda rule: (rule.order, rule.name)))
