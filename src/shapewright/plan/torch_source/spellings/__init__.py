"""How PyTorch spells each of our composites. A user's composite brings its own spelling."""

from __future__ import annotations

from shapewright.ir.composites import COMPOSITES
from shapewright.ir.composites.declaration import Spelling
from shapewright.plan.torch_source.spellings import basic, norms, sequences, spatial

SPELLINGS = basic.SPELLINGS | norms.SPELLINGS | sequences.SPELLINGS | spatial.SPELLINGS


def spelling_of(name: str) -> Spelling:
    """The spelling of a declared composite."""
    return SPELLINGS[name] if name in SPELLINGS else COMPOSITES[name].torch
