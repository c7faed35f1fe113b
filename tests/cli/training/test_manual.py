"""Runs the examples of the page on training, in order."""

import re
import shlex
from pathlib import Path

from sklearn.datasets import load_iris
from support.training_runs import succeed

TEXT = (Path(__file__).parents[3] / "docs" / "training.md").read_text("utf-8")


def test_the_examples():
    iris = load_iris()
    rows = [
        [*row, iris.target_names[kind]] for row, kind in zip(iris.data, iris.target, strict=True)
    ]
    lines = [",".join(map(str, row)) for row in ([*iris.feature_names, "species"], *rows)]
    Path("iris.csv").write_text("\n".join(lines))
    blocks = re.findall(r'```(python|console)(?: title="(.*?)")?\n(.*?)```', TEXT, re.DOTALL)
    assert len(blocks) == 5
    for language, title, code in blocks:
        if title:
            Path(title).write_text(code)
        elif language == "python":
            exec(code, {})
        for command, shown in re.findall(
            r"^\$ shapewright (.*)\n((?:[^$].*\n)*)", code, re.MULTILINE
        ):
            _, out, err = succeed(*shlex.split(command))
            assert all(line in out + err for line in shown.splitlines())
