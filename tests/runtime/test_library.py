"""Linking and loading machine code."""

import ctypes
import platform
import sys

import llvmlite.binding as llvm
import numpy as np
import pytest
from support.backends import assert_close
from support.extent import EVERYTHING
from support.native import tensors
from support.processes import run

import shapewright as sw
from shapewright.native import run_program
from shapewright.runtime import library, machine
from shapewright.runtime.library import Library, link_objects
from shapewright.runtime.machine import assemble, module_header, target_machine

on_x86_linux = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs x86-64 Linux"
)
LARGE_FRAME = """
define i64 @deep(i64 %n) #0 {
  %frame = alloca [20000 x i64]
  %at = getelementptr i64, ptr %frame, i64 %n
  store volatile i64 7, ptr %at
  %stored = load volatile i64, ptr %at
  ret i64 %stored
}
"""


def scaling(number):
    return f"""
    define double @times{number}(double %x) #0 section ".text.times{number}" {{
      %y = fmul double %x, {number}.1
      ret double %y
    }}
    """


def function(loaded, name, kind=ctypes.c_double):
    return ctypes.CFUNCTYPE(kind, kind)(loaded.address(name))


@pytest.fixture(autouse=True)
def all_targets():
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def compiled_for(process, text):
    target = target_machine(process, "generic", "")
    return target.emit_object(llvm.parse_assembly(module_header(target) + text))


def test_small_objects_lie_side_by_side():
    names = [f"times{number}" for number in range(3, 33)]
    loaded = Library([assemble(scaling(number)) for number in range(3, 33)], names)
    assert [function(loaded, name)(1) for name in names] == [n + 0.1 for n in range(3, 33)]
    assert np.ptp([loaded.address(name) for name in names]) < 4096


def test_only_what_is_exported_is_loaded_and_only_once():
    alone, many = assemble(scaling(5)), assemble("".join(map(scaling, range(3, 9))))
    code, _ = link_objects([assemble(""), many, alone], ["times5"])
    assert len(code) < len(link_objects([alone], ["times5"])[0]) + 64
    loaded = Library([many, alone], ["times5"])
    assert function(loaded, "times5")(2) == 10.2


def test_a_library_can_call_the_system():
    text = "define double @f(double %x) #0 {\n%y = frem double %x, 7.0\nret double %y\n}"
    loaded = Library([assemble(text)], ["f"])
    assert function(loaded, "f")(23.5) == 2.5


@on_x86_linux
def test_a_cpu_that_cannot_round_computes_sines(monkeypatch):
    program, arrays = tensors(lambda x: (x * 9).sin(), [(2, 8)])
    oldest, called = target_machine("x86_64-unknown-linux-gnu", "x86-64", ""), []
    find = library.system_function
    monkeypatch.setattr(machine, "_host_machine", lambda: oldest)
    monkeypatch.setattr(library, "system_function", lambda name: called.append(name) or find(name))
    assert_close(run_program(program, arrays)["y"], np.sin(arrays["x0"] * 9))
    assert "rint" in called


@on_x86_linux
def test_windows_code_has_the_system_probe_a_large_frame(monkeypatch):
    linux = Library(
        [
            assemble("""
            define preserve_allcc void @probe() { ret void }
            define i64 @call(ptr %f) {
              %result = call win64cc i64 %f(i64 19999)
              ret i64 %result
            }
            """)
        ],
        ["probe", "call"],
    )
    wanted = {"__chkstk": linux.address("probe")}
    monkeypatch.setattr(library, "system_function", wanted.pop)
    windows = Library([compiled_for("x86_64-pc-windows-msvc", LARGE_FRAME)], ["deep"])
    assert not wanted
    assert function(linux, "call", ctypes.c_int64)(windows.address("deep")) == 7


@pytest.mark.parametrize(
    "process",
    [
        "x86_64-unknown-linux-gnu",
        "x86_64-apple-darwin23.0.0",
        "aarch64-unknown-linux-gnu",
        "arm64-apple-darwin23.0.0",
        "aarch64-pc-windows-msvc",
    ],
)
def test_elsewhere_a_large_frame_probes_for_itself(process, monkeypatch):
    monkeypatch.setattr(library, "system_function", {}.pop)
    probed, plain = (
        link_objects([compiled_for(process, text + scaling(3))], ["deep", "times3"])[0]
        for text in (LARGE_FRAME, LARGE_FRAME.replace("#0", "nounwind"))
    )
    assert probed != plain


def test_another_processor_is_refused():
    with pytest.raises(sw.ShapewrightError, match=r"E_UNSUPPORTED.*riscv64"):
        target_machine("riscv64-unknown-linux-gnu", "", "")


@pytest.mark.parametrize("attempt", range(50 if EVERYTHING else 1))
def test_code_loads_beside_a_3_gib_array(attempt):
    code = f"""
    import mmap
    from shapewright.runtime.memory import address
    plan, x = sw.zoo("lenet"), x.ravel()[:784].reshape(1, 1, 28, 28)
    expected = sw.compile(plan, seed=0)(x)
    models = []
    for _ in range({30 if EVERYTHING else 4}):
        # Fill the gaps above the array, and open one page: the next free page is 3 GiB from it.
        pages, held = [mmap.mmap(-1, 4096)], np.empty(3 * 2**30, np.uint8)
        while len(pages) < 5000 and address(np.frombuffer(pages[-1])) > address(held):
            pages.append(mmap.mmap(-1, 4096))
        pages.pop(0).close()
        models.append(sw.compile(plan, seed=0))
    print(all(np.array_equal(model(x), expected) for model in models))
    """
    assert run(code) == "True"
