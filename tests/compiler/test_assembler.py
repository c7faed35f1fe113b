"""Compiling leaves the interpreter's settings as it found them."""

import sys
from contextlib import ExitStack

from shapewright.compiler.llvm import Assembler


def test_overlapping_compilations_restore_the_switch_interval():
    before = sys.getswitchinterval()
    first, second = ExitStack(), ExitStack()
    for each in first, second:
        each.enter_context(Assembler())
    assert sys.getswitchinterval() < before
    first.close()
    second.close()
    assert sys.getswitchinterval() == before
