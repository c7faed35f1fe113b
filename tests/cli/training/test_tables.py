"""A table from training to predictions."""

import csv
import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from support.cli import run
from support.training_runs import PLAIN, contents, succeed, write_fruit

MODEL = "runs/net/model.safetensors"


def rows_of(path, separator=","):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file, delimiter=separator))


def test_gaps_dates_and_codes_in_a_csv_file_or_a_workbook():
    days = [datetime.date(2024, 1, 1) + datetime.timedelta(n) for n in range(140)]
    rows = [["day", "shop", "größe", "open"]] + [
        [day, 10 + n % 3, n if n % 5 else None, "=no" if day.weekday() > 4 else "yes"]
        for n, day in enumerate(days)
    ]
    with Path("days.csv").open("w", encoding="cp1252", newline="") as file:
        csv.writer(file).writerows(rows)
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cell in book.active["D"]:
        cell.data_type = "s"
    book.save("days.xlsx")
    Path("net.hndl").write_text(PLAIN)
    words = ["train", "net.hndl", "--target", "open", "--categorical", "shop", "--lr", "0.03"]
    words += ["--validation", "0", "--batch-size", "20", "--threads", "1", "--data"]
    assert "--encoding" in run(*words, "days.csv").err
    assert "--impute" in run(*words, "days.xlsx").err
    said = succeed(*words, "days.csv", "--impute", "--encoding", "cp1252").err
    assert "'day (ISO 8601)', 'shop (3 values)' and 'größe'" in said
    succeed(*words, "days.xlsx", "--impute", "-o", "book")
    assert contents("book") == contents("runs/net")

    new = [
        ["note", "prediction", "größe", "shop", "day"],
        ['=HYPERLINK("x")', "007", "-1,5", "11", "17.02.2024"],
        ["two\nlines; é", "@me", "", "99", "21.02.2024"],
    ]
    with Path("new.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=";").writerows(new)
    assert (
        "'99' in the column 'shop' was not" in succeed("run", MODEL, "new.csv", "-o", "p.csv").err
    )
    header, saturday, wednesday = rows_of("p.csv", ";")
    assert header == [*new[0], "new_prediction", "probability"]
    assert saturday[:-1] == ["'" + new[1][0], *new[1][1:], "'=no"]
    assert wednesday[:-1] == [new[2][0], "'@me", *new[2][2:], "yes"]
    assert 0.5 < float(saturday[-1].replace(",", ".")) <= 1
    assert "is an input too" in run("run", MODEL, "new.csv", "-o", "new.csv").err


def test_predictions_are_the_numbers_that_an_array_gets():
    succeed(*write_fruit(64), "--target", "grams", "--validation", "0.5", "--epochs", "1")
    Path("new.csv").write_text("kind,site\n" + "fig,north\npear,\n" * 600)
    assert "--impute" in run("run", MODEL, "new.csv", "-o", "p.tsv").err
    assert not Path("p.tsv").exists()
    Path("new.txt").write_text(Path("new.csv").read_text().replace(",", "\t"), "utf-16")
    for name in "p.tsv", "p.npy":
        succeed("run", MODEL, "new.csv", "new.txt", "--impute", "-o", name)
    header, *rows = rows_of("p.tsv", "\t")
    assert header == ["kind", "site", "prediction"]
    assert [row[0] for row in rows] == ["fig", "pear"] * 1200
    np.testing.assert_array_equal(np.float32([row[2:] for row in rows]), np.load("p.npy"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--augment", "flip"], "not for data such as"),
        (["--augment", "spin"], "choose among"),
        (["--context", "8"], "not for data such as"),
        (["--patience", "2", "--validation", "0"], "data to validate on"),
        (["--lora-rank", "2"], "layers to adapt"),
        (["--freeze", "*"], "nothing to train"),
        (["--categorical", "sites"], "did you mean 'site'"),
    ],
)
def test_an_option_that_cannot_apply(options, cause):
    outcome = run(*write_fruit(12), *options)
    assert outcome.status and cause in outcome.err
    assert not Path("runs").exists()
