"""Finds what a surface, as tests/test_surface.py lists it, has lost since an earlier one."""

import re
from typing import NamedTuple

REQUIRED = object()


class Parameter(NamedTuple):
    default: object = None
    choices: frozenset = frozenset()


class Entry(NamedTuple):
    """A function, an operator or a command. `positional` ends in `*` if any number may follow."""

    positional: list
    parameters: dict
    identity: str = ""
    nameless: int = 0
    """How many can only be given by position."""


def breaks(released, current):
    """A sentence for each way in which a program for `released` could fail with `current`."""
    now = _entries(current)
    found = []
    for name, old in _entries(released).items():
        if name not in now:
            found.append(f"{name} is gone")
        elif (old is None) != (now[name] is None):
            found.append(f"{name} is {'now' if old is None else 'no longer'} a function")
        elif old is not None:
            found += [f"{name}: {each}" for each in _differences(old, now[name])]
    return found


def _differences(old, new):
    if old.identity != new.identity:
        yield f"it is no longer {old.identity}"
    for name in old.positional[old.nameless : new.nameless]:
        yield f"{name} can no longer be given by name"
    for place, name in enumerate(old.positional):
        if name in new.parameters and new.positional[place : place + 1] != [name]:
            yield f"{name} is no longer at position {place}"
    for name, before in old.parameters.items():
        after = new.parameters.get(name)
        if after is None:
            yield f"{name} is gone"
            continue
        if before.default is not REQUIRED and not _same_default(before.default, after.default):
            yield f"the default of {name} is no longer {before.default}"
        if after.choices and not (before.choices and before.choices <= after.choices):
            yield f"{name} has fewer choices"
    for name, after in new.parameters.items():
        if name not in old.parameters and after.default is REQUIRED:
            yield f"{name} is new and required"


def _same_default(old, new):
    """A default that is a record, such as `Limits(nodes=5)`, may gain fields."""
    before, after = (re.fullmatch(r"(\w+)\((.*)\)", str(each)) for each in (old, new))
    if before and after:
        return before[1] == after[1] and set(_items(before[2])) <= set(_items(after[2]))
    return old == new


def _entries(surface):
    """By name. What cannot be called has None."""
    lines = surface.splitlines()
    entries = _commands([line for line in lines if line.startswith("$")])
    for line in lines:
        if call := re.fullmatch(r"([\w. ]+)\((.*)\)(?: is (\S+))?", line):
            entries[call[1]] = _function(call[2], call[3] or "")
        elif not line.startswith("$"):
            entries[line] = None
    return entries


def _function(text, identity):
    entry, by_position = Entry([], {}, identity), True
    for item in _items(text):
        name, has_default, default = item.partition("=")
        if name == "/":
            entry = entry._replace(nameless=len(entry.positional))
        elif name == "*":
            by_position = False
        else:
            name = re.sub(r"(?<=\*)\w+", "", name)  # No caller sees the name of *args.
            is_optional = has_default or name.startswith("*")
            entry.parameters[name] = Parameter(default if is_optional else REQUIRED)
            entry.positional.extend([name] * (by_position and name != "**"))
            by_position &= name != "*"
    return entry


def _items(text):
    """The parts between those commas that lie in no brackets or quotes."""
    items, depth = [""], 0
    for token in re.findall(r"'(?:\\.|[^'])*'|\"(?:\\.|[^\"])*\"|.", text):
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if token == "," and not depth:
            items.append("")
        else:
            items[-1] += token
    return [item.strip() for item in items if item]


def _commands(lines):
    paths = [line for line in lines if any(other.startswith(f"{line} ") for other in lines)]
    commands = {path: Entry([], {}) for path in paths}
    for line in lines:
        if line in commands:
            continue
        path = max((path for path in paths if line.startswith(f"{path} ")), key=len)
        words, has_default, default = line.removeprefix(path).partition(" = ")
        spellings, *rest = words.split()
        choices = frozenset(c for word in rest if word != "required" for c in word.split("|"))
        default = REQUIRED if "required" in rest else default if has_default else None
        name, *others = spellings.split("/")
        commands[path].parameters[name] = Parameter(default, choices)
        commands[path].parameters.update(dict.fromkeys(others, Parameter()))
        if not spellings.startswith("-"):
            commands[path].positional.append(spellings)
    return commands
