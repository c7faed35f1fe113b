"""Runs the commands of `make demo`."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

from support.training_runs import succeed

ROOT = Path(__file__).parents[3]


def test_the_demo_reads_97_percent_of_held_out_digits():
    shutil.copytree(ROOT / "examples", "examples")
    recipe = re.search(r"^demo:.*\n((?:\t.*\n)+)", (ROOT / "Makefile").read_text(), re.MULTILINE)[1]
    script = recipe.replace("$(BIN)", f"'{Path(sys.executable).parent}'")
    done = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert "Network: [B, 1, 8, 8] -> [B, 10]" in done.stdout

    pictures = sorted(Path("runs/demo/test").glob("*/*.png"))
    seen = {picture.name for picture in Path("runs/demo/train").glob("*/*.png")}
    assert len(pictures) == 360 and seen.isdisjoint(picture.name for picture in pictures)
    entries = json.loads(succeed("run", "runs/demo/model.safetensors", *pictures, "--json").out)
    right = sum(entry["top"][0]["name"] == Path(entry["input"]).parent.name for entry in entries)
    assert right >= 0.97 * len(pictures)
