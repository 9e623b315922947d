"""Describes the public headers as the compiler sees them, in one line for each fact.

Run as a program, it prints the facts that no release has recorded yet.
"""

import re
import tempfile
from pathlib import Path

from harness import SOURCE, succeed

RELEASES = sorted(path.parent for path in (SOURCE / "tests" / "released").glob("*/abi.txt"))

QUALIFIERS = {"DW_TAG_const_type": "const", "DW_TAG_volatile_type": "volatile"}
KEYWORDS = {"DW_TAG_structure_type": "struct ", "DW_TAG_enumeration_type": "enum "}
# Compilers spell the other integers each in their own way.
PLAIN_TYPES = {"char", "unsigned char", "int", "double"}
# Only their being there is promised.
VERSION = re.compile(r"ROUNDEL_VERSION_\w+")
GUARD = re.compile(r"ROUNDEL_(\w+_)?H")
# These would hold something that no fact describes.
UNDESCRIBED = re.compile(r"\b(inline|union|_Alignas|aligned|packed)\b|\b(enum|struct) *\{")


def attribute(entry, name):
    value = entry.attributes[f"DW_AT_{name}"].value
    return value.decode() if isinstance(value, bytes) else value


def name_of(entry):
    return attribute(entry, "name") if "DW_AT_name" in entry.attributes else ""


def type_of(entry):
    """Spelled from left to right, as in `*const char` and `function(int) -> void`."""
    if "DW_AT_type" not in entry.attributes:
        return "void"
    it = entry.get_DIE_from_attribute("DW_AT_type")
    if it.tag == "DW_TAG_pointer_type":
        return f"*{type_of(it)}"
    if it.tag in QUALIFIERS:
        return f"{QUALIFIERS[it.tag]} {type_of(it)}"
    if it.tag == "DW_TAG_array_type":
        (bound,) = it.iter_children()
        has_count = "DW_AT_count" in bound.attributes
        count = attribute(bound, "count") if has_count else attribute(bound, "upper_bound") + 1
        return f"[{count}]{type_of(it)}"
    if it.tag == "DW_TAG_subroutine_type":
        return f"function({', '.join(map(type_of, it.iter_children()))}) -> {type_of(it)}"
    assert it.tag != "DW_TAG_base_type" or name_of(it) in PLAIN_TYPES, "use a type of fixed width"
    return KEYWORDS.get(it.tag, "") + name_of(it)


def bytes_of(entry):
    """Or 0 for an array."""
    while "DW_AT_byte_size" not in entry.attributes and entry.tag != "DW_TAG_array_type":
        if entry.tag == "DW_TAG_pointer_type":
            return entry.cu["address_size"]
        entry = entry.get_DIE_from_attribute("DW_AT_type")
    return attribute(entry, "byte_size") if "DW_AT_byte_size" in entry.attributes else 0


def facts_of(entry):
    name = name_of(entry)
    if name.startswith("address_of_"):
        yield f"symbol {name.removeprefix('address_of_')}: {type_of(entry).removeprefix('*')}"
    elif not name.startswith("roundel_") or "DW_AT_declaration" in entry.attributes:
        return
    elif entry.tag == "DW_TAG_typedef":
        yield f"type {name}: {type_of(entry)}"
    elif entry.tag == "DW_TAG_enumeration_type":
        yield f"enum {name}: {attribute(entry, 'byte_size')} bytes"
        for each in entry.iter_children():
            yield f"constant {name}.{name_of(each)}: {attribute(each, 'const_value')}"
    elif entry.tag == "DW_TAG_structure_type":
        fields = list(entry.iter_children())
        kind = "growing" if name_of(fields[0]) == "struct_size" else "fixed"
        yield f"{kind} {name}: {attribute(entry, 'byte_size')} bytes"
        # An older library would take what a newer program leaves there for a field that it lacks.
        end = attribute(fields[-1], "data_member_location") + bytes_of(fields[-1])
        assert kind == "fixed" or end == attribute(entry, "byte_size"), f"{name} ends in padding"
        for each in fields:
            offset = attribute(each, "data_member_location")
            yield f"field {name}.{name_of(each)}: at {offset}, {type_of(each)}"


def macros_of(definitions):
    for name, value in sorted(re.findall(r"(?m)^#define (ROUNDEL_\S+) ?(.*)", definitions)):
        if name.endswith("_MAP(X)"):
            yield from (f"entry {name[:-3]}: {row}" for row in re.findall(r"X\((.*?)\)", value))
        elif not GUARD.fullmatch(name):
            yield f"macro {name}: {'a number' if VERSION.fullmatch(name) else value}"


def parameters_of(code):
    """Their types cannot tell when two have changed places."""
    for name, listed in re.findall(r"(\(\*\w+\)|\broundel_\w+)\(([^()]*,[^()]*)\);", code):
        names = [re.search(r"\w+$", each)[0] for each in listed.split(",")]
        yield f"parameters {name.strip('(*)')}: {', '.join(names)}"


def describe(include):
    headers = sorted(include.glob("roundel/*.h"))
    text = re.sub(r"(?s)/\*.*?\*/", "", "".join(path.read_text() for path in headers))
    assert not UNDESCRIBED.search(text), UNDESCRIBED.search(text)[0]
    lines = [f"#include <roundel/{path.name}>" for path in headers]
    for name in re.findall(r"(?m)^ROUNDEL_API [^(;]*?\b(roundel_\w+)[(;]", text):
        lines.append(f"__typeof__({name}) *address_of_{name};")

    # `scripts/test --gpu` collects every test, on a machine that may lack this package.
    from elftools.elf.elffile import ELFFile

    with tempfile.TemporaryDirectory() as folder:
        source, probe = Path(folder, "probe.c"), Path(folder, "probe.so")
        source.write_text("\n".join(lines) + "\n")
        compiler = ["cc", f"-I{include}", source]
        succeed(*compiler, "-gdwarf-4", "-fno-eliminate-unused-debug-types", "-shared", "-o", probe)
        facts = [*macros_of(succeed(*compiler, "-E", "-dM")), *parameters_of(text)]
        with probe.open("rb") as file:
            for unit in ELFFile(file).get_dwarf_info().iter_CUs():
                for entry in unit.get_top_DIE().iter_children():
                    facts.extend(facts_of(entry))
    return facts


def recorded(release):
    return (release / "abi.txt").read_text().splitlines()


def sizes_of(facts):
    found = (re.fullmatch(r"growing (\w+): (\d+) bytes", fact) for fact in facts)
    return {match[1]: int(match[2]) for match in found if match}


def breaks(old, new):
    """What a program that was built on the old facts could not bear in the new ones."""
    old_sizes, new_sizes = sizes_of(old), sizes_of(new)
    found = [f"gone: {fact}" for fact in old if fact not in new and not fact.startswith("growing")]
    found += [
        f"shrunk: {name}" for name, size in old_sizes.items() if new_sizes.get(name, 0) < size
    ]

    # An old program leaves its padding unset.
    known = set(re.findall(r"(?m)^(?:growing|fixed) (\w+):", "\n".join(old)))
    for fact in new:
        field = re.match(r"field (\w+)\.\w+: at (\d+)", fact)
        if field and fact not in old and field[1] in known:
            is_appended = field[1] in old_sizes and int(field[2]) >= old_sizes[field[1]]
            found += [] if is_appended else [f"not at the end of a growing struct: {fact}"]
    return found


def unrecorded():
    known = {fact for release in RELEASES for fact in recorded(release)}
    return [fact for fact in describe(SOURCE / "include") if fact not in known]


if __name__ == "__main__":
    for fact in unrecorded():
        print(fact)
