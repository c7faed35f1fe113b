"""Pins the public names, arguments, commands and flags. docs/api.md says how to change them."""

import enum
import inspect
import re
from importlib import import_module
from pathlib import Path
from typing import get_args, get_type_hints

import pytest
from support.compatibility import breaks
from support.manual import page
from support.snapshots import assert_matches

import shapewright as sw
from shapewright.cli import COMMANDS
from shapewright.cli.application import application
from shapewright.diagnostics import CODES
from shapewright.operators import REQUIRED

TESTS = Path(__file__).parent
RELEASED = sorted(TESTS.glob("released/*/surface.txt"))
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


@pytest.fixture(scope="module")
def surface():
    lines = [line for module in MODULES for line in python_lines(module)]
    lines += command_lines(application(list(COMMANDS)), "$ shapewright")
    lines += [*operator_lines(), *(f"error {code}" for code in sorted(CODES))]
    return "\n".join(lines) + "\n"


def test_the_surface_is_as_committed(surface):
    assert_matches(TESTS / "surface.txt", surface)


@pytest.mark.parametrize("release", RELEASED, ids=lambda path: path.parent.name)
def test_the_surface_keeps_all_that_was_released(surface, release):
    assert breaks(release.read_text("utf-8"), surface) == []


SMALL_SURFACE = """\
sw.f(a, b=1, *, c=(0, 'x, y'), d=Limits(n=1), **options)
sw.g(first, *rest)
sw.T.size
$ sw
$ sw run
$ sw run net required
$ sw run data
$ sw run --out/-o
$ sw run --top = 5
$ sw run --mode exact|fast = fast
operator conv(width, *, bias=True, kernel) is conv2d@1
error E_NAME
"""


@pytest.mark.parametrize(
    ("old", "new", "reported"),
    [
        ("sw.g(first, *rest)\n", "", "sw.g is gone"),
        ("sw.T.size\n", "", "sw.T.size is gone"),
        ("sw.T.size", "sw.T.size()", "sw.T.size is now a function"),
        ("sw.g(first, *rest)", "sw.g", "sw.g is no longer a function"),
        ("(a, b=1", "(a, other=1", "sw.f: b is gone"),
        ("(a, b=1", "(a, new=0, b=1", "sw.f: b is no longer at position 1"),
        ("b=1, *", "*, b=1", "sw.f: b is no longer at position 1"),
        ("(a, b=1", "(a, /, b=1", "sw.f: a can no longer be given by name"),
        ("b=1", "b=2", "sw.f: the default of b is no longer 1"),
        ("b=1", "b", "sw.f: the default of b is no longer 1"),
        ("x, y", "x, z", "sw.f: the default of c is no longer (0, 'x, y')"),
        ("n=1", "n=2", "sw.f: the default of d is no longer Limits(n=1)"),
        (", **options", "", "sw.f: ** is gone"),
        ("**options", "e, **options", "sw.f: e is new and required"),
        ("*rest", "second=0, *rest", "sw.g: * is no longer at position 1"),
        ("$ sw run data\n", "", "$ sw run: data is gone"),
        ("run data", "run new\n$ sw run data", "$ sw run: data is no longer at position 1"),
        ("--out/-o", "--out", "$ sw run: -o is gone"),
        ("--out/-o", "--out/-o required", "$ sw run: the default of --out is no longer None"),
        ("--top = 5", "--top = 3", "$ sw run: the default of --top is no longer 5"),
        ("--top = 5", "--top 1|5 = 5", "$ sw run: --top has fewer choices"),
        ("exact|fast", "fast|loose", "$ sw run: --mode has fewer choices"),
        ("run data", "run data\n$ sw run --key required", "$ sw run: --key is new and required"),
        ("sw run", "sw walk", "$ sw run is gone"),
        ("bias=True", "bias=False", "operator conv: the default of bias is no longer True"),
        ("conv2d@1", "conv2d@2", "operator conv: it is no longer conv2d@1"),
        ("E_NAME", "E_NAMES", "error E_NAME is gone"),
    ],
)
def test_a_break_is_found(old, new, reported):
    assert breaks(SMALL_SURFACE, SMALL_SURFACE.replace(old, new)) == [reported]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("sw.T.size", "sw.T.size\nsw.T.grow(by)\nerror E_NEW"),
        ("b=1, *", "b=1, new=0, *, newer=None"),
        ("(a,", "(a=None,"),
        ("n=1", "n=1, m=2"),
        ("*rest", "*others, flag=False"),
        ("*, bias=True, kernel", "kernel, *, bias=True"),
        ("net required", "net"),
        ("run data", "run data\n$ sw run more\n$ sw run --new = 1"),
        ("--top = 5", "--top/-t = 5"),
        ("exact|fast", "exact|accurate|fast"),
        ("$ sw\n", "$ sw\n$ sw chat\n$ sw chat net required\n"),
    ],
)
def test_an_addition_is_no_break(old, new):
    assert old in SMALL_SURFACE
    assert breaks(SMALL_SURFACE, SMALL_SURFACE.replace(old, new)) == []


@pytest.mark.parametrize("name", MODULES)
def test_dir_shows_only_public_names(name):
    module = import_module(name)
    public = {*module.__all__, "__version__"}
    assert [x for x in dir(module) if x not in public and f"{name}.{x}" not in MODULES] == []
