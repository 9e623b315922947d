"""Compares two lists of the facts that api_listing.py writes."""

import ast
import re
from typing import NamedTuple

FACT = re.compile(r"((?:\w+(?:\(\))?\.)*\w+)(.*)")


def read_facts(lines):
    """Pairs of a name and what is said of it. Each other name of a thing gets its own."""
    facts = []
    for line in lines:
        if not line or line.startswith("#"):
            continue
        name, said = FACT.fullmatch(line).groups()
        if said.startswith(" is "):
            first = said.removeprefix(" is ")
            about = [each for each in facts if f"{each[0]}.".startswith(f"{first}.")]
            assert about, f"nothing is known of {first}"
            facts += [(name + old.removeprefix(first), its) for old, its in about]
        else:
            facts.append((name, said))
    return facts


class Parameters(NamedTuple):
    by_position: list
    by_keyword: set
    defaults: dict
    takes_more: tuple

    @classmethod
    def parse(cls, text):
        found = ast.parse(f"def f{text}: pass").body[0].args
        ordered = [each.arg for each in found.posonlyargs + found.args]
        keywords = [each.arg for each in found.kwonlyargs]
        pairs = [*zip(ordered[::-1], found.defaults[::-1]), *zip(keywords, found.kw_defaults)]
        return cls(
            ordered,
            {*ordered[len(found.posonlyargs) :], *keywords},
            {name: ast.unparse(value) for name, value in pairs if value},
            (bool(found.vararg), bool(found.kwarg)),
        )

    def required(self):
        return {*self.by_position, *self.by_keyword} - set(self.defaults)


def serves_every_call(new, old):
    new, old = Parameters.parse(new), Parameters.parse(old)
    compared = None if old.takes_more[0] else len(old.by_position)
    return (
        new.by_position[:compared] == old.by_position
        and new.by_keyword >= old.by_keyword
        and new.defaults.items() >= old.defaults.items()
        and new.required() <= old.required()
        and all(now >= then for now, then in zip(new.takes_more, old.takes_more))
    )


def broken(recorded, current):
    """The recorded facts that no longer hold."""
    signatures = {name: said for name, said in current if said.startswith("(")}

    def holds(name, said):
        if said.startswith("(") and name in signatures:
            return serves_every_call(signatures[name], said)
        return (name, said) in current or (not said and name in signatures)

    return [name + said for name, said in recorded if not holds(name, said)]


def unrecorded(recorded, current):
    return [name + said for name, said in current if (name, said) not in recorded]
