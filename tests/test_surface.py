"""Pins the public names, arguments, commands and flags. docs/api.md says how to change them."""

import enum
import inspect
import re
from importlib import import_module
from pathlib import Path
from typing import get_args, get_type_hints

import pytest
from support.manual import page
from support.snapshots import assert_matches

import shapewright as sw
from shapewright.cli import COMMANDS
from shapewright.cli.application import application
from shapewright.diagnostics import CODES
from shapewright.operators import REQUIRED

MODULES = re.findall(r"^\| `(shapewright[\w.]*)` \|", page("api"), re.MULTILINE)
PROTOCOLS = {"__call__", "__getitem__", "__iter__", "__len__", "__setitem__"}


def signature(function):
    """Names, kinds and defaults. Annotations may change freely."""
    full = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in full.parameters.values() if p.name != "self"]
    return re.sub(r"<[^<>]*>", "...", str(inspect.Signature(bare)))


def members(cls):
    found = {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("shapewright"):
            found |= dict.fromkeys(inspect.get_annotations(base)) | vars(base)
    for name, member in sorted(found.items()):
        if name in PROTOCOLS or not name.startswith("_"):
            is_method = inspect.isfunction(member) or isinstance(member, classmethod | staticmethod)
            yield name + (signature(getattr(cls, name)) if is_method else "")


def python_lines(module_name):
    module = import_module(module_name)
    for name in sorted(module.__all__):
        value, path = getattr(module, name), f"{module_name}.{name}"
        if inspect.isclass(value):
            yield path + ("" if issubclass(value, enum.Enum) else signature(value))
            if value.__name__ == name:  # Not an alias.
                yield from (f"{path}.{member}" for member in members(value))
        else:
            yield path + (signature(value) if inspect.isfunction(value) else "")


def command_lines(command, path):
    yield path
    hints = get_type_hints(command.callback) if command.callback else {}
    for parameter in command.params:
        words = [path, "/".join([*parameter.opts, *parameter.secondary_opts])]
        hint = hints.get(parameter.name)
        words += ["|".join(t) for t in (hint, *get_args(hint)) if isinstance(t, enum.EnumType)]
        if parameter.required:
            words.append("required")
        elif parameter.default not in (None, False) or type(parameter.default) is int:
            words.append(f"= {parameter.default}")
        yield " ".join(words)
    for name, child in sorted(getattr(command, "commands", {}).items()):
        yield from command_lines(child, f"{path} {name}")


def operator_lines():
    for op in sorted(sw.Registry.builtins().operators, key=lambda op: op.alias):
        names = [*op.positional_names(), "*", *sorted(set(op.args) - set(op.positional_names()))]
        defaults = {n: f"={a.default!r}" for n, a in op.args.items() if a.default is not REQUIRED}
        arguments = ", ".join(name + defaults.get(name, "") for name in names)
        yield f"operator {op.alias}({re.sub(r'(, )?[*]$', '', arguments)}) is {op.key}"


def test_the_surface_is_as_committed():
    lines = [line for module in MODULES for line in python_lines(module)]
    lines += command_lines(application(list(COMMANDS)), "$ shapewright")
    lines += [*operator_lines(), *(f"error {code}" for code in sorted(CODES))]
    assert_matches(Path(__file__).with_name("surface.txt"), "\n".join(lines) + "\n")


@pytest.mark.parametrize("name", MODULES)
def test_dir_shows_only_public_names(name):
    module = import_module(name)
    public = {*module.__all__, "__version__"}
    assert [x for x in dir(module) if x not in public and f"{name}.{x}" not in MODULES] == []
