"""Opens the page in Chromium, clicks on it, and measures what is shown."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

import shapewright as sw

BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
pytestmark = pytest.mark.skipif(BROWSER is None, reason="needs chromium on PATH")

MARKUP = "<img src=x onerror=document.title='ran'>"
SOURCE = f"""
def block(h, width):
    linear(h, width, bias=False)  # {MARKUP}
    relu()

h = x
for width in (8, 8, 8):
    h = h + block(h, width)
block(h, 2)
"""
PROBE = """<script>
const look = () => {
  const shown = [...document.querySelectorAll("svg")].filter((e) => e.checkVisibility());
  const words = shown.flatMap((e) => [...e.querySelectorAll(".word")]);
  const strips = shown.map((e) => e.getBoundingClientRect());
  const collide = (strip) => {
    const boxes = [...strip.querySelectorAll("text")].map((e) => e.getBoundingClientRect());
    return boxes.some((a, i) => a.right > strips[0].right || (i && a.left < boxes[i - 1].right));
  };
  return {
    words: words.map((e) => e.textContent).join(" "),
    gaps: strips.filter((box, i) => i && box.top !== strips[i - 1].bottom).length,
    collisions: shown.slice(1).filter(collide).length,
  };
};
const click = (selector) => (document.querySelector(selector).click(), look());
const views = [look(), click("summary"), click("summary"), click("#fold"), click("#open")];
const facts = {views, title: document.title, images: document.images.length,
               fetched: performance.getEntriesByType("resource").length};
document.body.textContent = JSON.stringify(facts);
</script>"""


@pytest.fixture(scope="module")
def facts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("browser")
    page = sw.resolve(SOURCE, input_shape=("B", 8)).to_html(title=MARKUP)
    (folder / "net.html").write_text(page.replace("</body>", f"{PROBE}</body>"), "utf-8")
    quiet = ["gpu", "quic", "background-networking", "component-update", "sync"]
    flags = ["--headless", "--no-first-run", *(f"--disable-{each}" for each in quiet)]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")  # Chromium does not start as root otherwise.
    command = [BROWSER, *flags, f"--user-data-dir={folder / 'profile'}", "--dump-dom"]
    command.append((folder / "net.html").as_uri())
    dump = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    return json.loads(html.unescape(re.search(r"<body[^>]*>(.*?)</body>", dump, re.DOTALL)[1]))


def test_blocks_fold_and_open(facts):
    first = "x for block linear relu add 2 more block output"
    folded = "x for block output"
    inner = "block linear relu"
    everything = f"x for {inner} add 2 more round 2 {inner} add round 3 {inner} add {inner} output"
    assert [view["words"] for view in facts["views"]] == [first, folded, first, folded, everything]


def test_rows_meet_and_no_texts_collide(facts):
    assert [(view["gaps"], view["collisions"]) for view in facts["views"]] == [(0, 0)] * 5


def test_the_page_loads_nothing_and_markup_stays_text(facts):
    assert (facts["title"], facts["images"], facts["fetched"]) == (MARKUP, 0, 0)
