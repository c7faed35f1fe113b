"""The list of codes, the source and the manual agree."""

import re
from pathlib import Path

from support.snapshots import assert_matches

from shapewright.diagnostics import CODES

ROOT = Path(__file__).parents[2]


def test_every_code_in_the_source_is_listed():
    files = [path for path in (ROOT / "src").rglob("*.py") if path.name != "codes.py"]
    used = {
        code for path in files for code in re.findall(r'"(E_[A-Z_]+)"', path.read_text("utf-8"))
    }
    assert used <= set(CODES)


def test_the_manual_lists_every_code():
    page = ROOT / "docs" / "errors.md"
    introduction, heading, _ = page.read_text("utf-8").partition("## Codes\n\n")
    rows = "".join(f"| `{code}` | {meaning} |\n" for code, meaning in CODES.items())
    expected = f"{introduction}{heading}| Code | Meaning |\n|---|---|\n{rows}"
    assert_matches(page, expected)
