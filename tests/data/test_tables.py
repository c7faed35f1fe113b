"""A table as spreadsheets save it gives the clean file's values, or a message with the cause."""

import csv
import io
import random

import numpy as np
import openpyxl
import pyarrow
import pytest
from pyarrow import parquet

from shapewright import ShapewrightError
from shapewright.data import cells, records
from shapewright.data.tables import Dialect, read_table

CLEAN = "size,site,kind\n1204.25,north,Käfer\n-0.5,south,moth\n3,north,moth\n"
GERMAN = "size;site;kind\n1.204,25;north;Käfer\n-0,5;south;moth\n3;north;moth\n"
VALUES = [[1204.25, -0.5, 3], ["north", "south", "north"], ["Käfer", "moth", "moth"]]


def read(folder, content, decimal=None, name="t.csv", **stated):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    table = read_table(path, ["kind"], Dialect(decimal, **stated))
    return [table.values(table.find(column)).tolist() for column in ("size", "site", "kind")]


SAME = {
    "clean": CLEAN,
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "decimal commas": GERMAN,
    "spaces in thousands": GERMAN.replace("1.204", "1\N{NO-BREAK SPACE}204"),
    "quoted decimal commas": CLEAN.replace("1204.25", '"1204,25"').replace("-0.5", '"-0,5"'),
    "commas in thousands": CLEAN.replace("1204.25", '"1,204.25"'),
    "title": "Catch of 2024, by site;;\n;;\n" + GERMAN,
    "details that name the target": "Target,kind\nRows,3\n\n" + CLEAN,
    "stated separator": "sep=;\n" + GERMAN,
    "empty rows": CLEAN.replace("\n", "\n,,\n \n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "leading separators": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "spaces and case": CLEAN.replace(",", " , ").replace("kind", "Kind"),
    "decomposed accents": CLEAN.replace("ä", "a\N{COMBINING DIAERESIS}"),
    "exponent and minus sign": CLEAN.replace("-0.5", "\N{MINUS SIGN}5E-01"),
    "wide decimal mark": "size;site;kind\n1204\uff0e25;north;Käfer\n-0\uff0e5;south;moth\n"
    "3.000;north;moth\n",
    "code fence": f"```csv\n{CLEAN}```\n",
}


@pytest.mark.parametrize("name", SAME)
def test_the_same_values(tmp_path, name):
    assert read(tmp_path, SAME[name]) == VALUES


REFUSED = [
    ("", "is empty"),
    ("size,site,kind\n", "line 1: there are no rows"),
    (CLEAN.replace("kind", "kinds"), "no column 'kind', only 'size', 'site' and 'kinds'"),
    (CLEAN.replace("site", "size"), "2 columns are called 'size'"),
    (CLEAN.replace("-0.5", ""), "line 3: the column 'size' has no value"),
    (CLEAN.replace("-0.5", "#DIV/0!"), "line 3: the column 'size' has no value, only '#DIV/0!'"),
    (CLEAN.replace("-0.5", "about 5"), "line 3: 'about 5' in the column 'size' is not a number"),
    (CLEAN.replace("-0.5", "1e39"), "too large"),
    (CLEAN.replace("-0.5", "-0,5"), "line 3: the row has 4 cells, and the header 3"),
    (GERMAN.replace("-0,5", "-0.5"), "line 3: '-0.5' in the column 'size' has another decimal"),
    ("size,site,kind\n5%,a,b\n7%,a,b\n", "'5%' in the column 'size' is not a number"),
    (CLEAN.replace("south", '"south'), "line 3: a quotation mark"),
    (CLEAN + "1206.75,Total,\n", "line 5: the row 'Total' is a summary"),
    (CLEAN.encode("cp1252"), "line 2: byte 0xE4 is not valid UTF-8"),
    (CLEAN.replace("ä", "a").encode("utf-16-le"), "NUL"),
]


@pytest.mark.parametrize(("content", "cause"), REFUSED, ids=range(len(REFUSED)))
def test_a_refusal_names_the_cause(tmp_path, content, cause):
    with pytest.raises(ShapewrightError) as caught:
        read(tmp_path, content)
    assert caught.value.code == "E_DATA"
    assert cause in caught.value.message


def test_an_ambiguous_number_needs_its_mark_stated(tmp_path):
    text = "size;site;kind\n1.234;a;b\n7;a;b\n"
    with pytest.raises(ShapewrightError, match=r"line 2: '1\.234' .* may be 1\.234 or 1234"):
        read(tmp_path, text)
    assert read(tmp_path, text, ".")[0] == [1.234, 7]
    assert read(tmp_path, text, ",")[0] == [1234, 7]
    assert read(tmp_path, text.replace(";", ","))[0] == [1.234, 7]


def test_another_column_settles_the_mark(tmp_path):
    assert read(tmp_path, "size;site;kind\n1.234;0,5;b\n")[:2] == [[1234], [0.5]]


def test_bands_are_categories(tmp_path):
    assert read(tmp_path, "size,site,kind\n18-25,a,b\n65+,a,b\n")[0] == ["18-25", "65+"]


def test_another_encoding_must_be_named(tmp_path):
    with pytest.raises(ShapewrightError, match="--encoding cp1252"):
        read(tmp_path, CLEAN.encode("cp1252"))
    with pytest.raises(ShapewrightError, match="--encoding utf-16-le"):
        read(tmp_path, CLEAN.encode("utf-16-le"))
    for encoding in "cp1252", "mac_roman", "utf-16-le":
        assert read(tmp_path, CLEAN.encode(encoding), encoding=encoding) == VALUES
    for unknown in "ansi-ish", "hex":
        with pytest.raises(ShapewrightError, match="is no encoding"):
            read(tmp_path, CLEAN, encoding=unknown)


def test_the_sheet_of_a_workbook_that_has_the_columns(tmp_path):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["Read me first", "about", "this", "file"])
    sheet = book.create_sheet("Catch")
    for row in ["Catch of 2024"], [], ["size", "site", "kind"], *zip(*VALUES, strict=True):
        sheet.append(row)
    book.save(saved)
    for mark in None, ",":
        assert read(tmp_path, saved.getvalue(), mark, name="t.xlsx") == VALUES
    sheet["A5"] = "#DIV/0!"
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(ShapewrightError, match="sheet 'Catch', row 5: the column 'size' has no"):
        read_table(tmp_path / "t.xlsx", ["kind"]).numbers(0)


def test_parquet(tmp_path):
    size, site, kind = VALUES
    columns = {"size": size, "site": pyarrow.array(site).dictionary_encode(), "kind": kind}
    columns |= {"tags": [[1], [], None], "gap": [1, None, 3], "__index_level_0__": [4, 5, 6]}
    parquet.write_table(pyarrow.table(columns), path := tmp_path / "t.parquet")
    assert read(tmp_path, path.read_bytes(), name=path.name) == VALUES
    assert read_table(path).header == ["size", "site", "kind", "tags", "gap", ""]
    with pytest.raises(ShapewrightError, match="row 2: the column 'gap' has no value"):
        read_table(path).numbers(4)


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet"])
def test_a_damaged_file(tmp_path, name):
    with pytest.raises(ShapewrightError, match=f"E_FILE.*cannot read .*{name}"):
        read(tmp_path, b"PK\3\4", name=name)


CELLS = ["7", "-12", "1e3", "0.5", "1.234", "0,5", "1,234", " 8 ", "", "NA", "n/a", "1_0", "inf"]
CELLS += ["1e39", "18-25", "word", "1 000", "\u0663", "+.5", "-", "nan", "0x1", "two\nlines", "```"]


def test_the_quick_reading_of_numbers_changes_no_result(tmp_path, monkeypatch):
    def outcomes():
        table = read_table(tmp_path / "t.csv", ["a"])
        yield table.lines.tolist()
        for column in range(3):
            try:
                yield repr(table.values(column, allows_gaps=column > 0).tolist())
            except ShapewrightError as error:
                yield error.message

    for seed in range(200):
        draw = random.Random(seed)
        # The rows that differ come after the first block, or in it.
        rows = [draw.choices(CELLS[:3] + CELLS[3:5] * (seed % 3 == 0), k=3)] * 5 * (seed % 2)
        kinds = [draw.sample(CELLS, 2) for _ in range(3)]
        rows += [["1", *draw.choices(CELLS[:3], k=2)], *([*map(draw.choice, kinds)] for _ in "abc")]
        with (tmp_path / "t.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter=draw.choice(",;")).writerows(["abc", *rows])
        with monkeypatch.context() as patch:
            patch.setattr(cells, "_BLOCK_CELLS", 0)
            patch.setattr(cells, "_LEAST_ROWS", 1 + seed % 5)
            quick = list(outcomes())
            patch.setattr(cells.Cells, "_plain", lambda *_: None)
            patch.setattr(records.Delimited, "blocks", records.Layout.blocks)
            assert quick == list(outcomes()), seed


@pytest.mark.parametrize(
    "written",
    [
        ("2024-03-01", "2024-12-31T18:00:00+01:00"),
        ("2024/3/1", "2024/12/31 18:00"),
        ("01.03.2024", "31.12.2024 18:00:00"),
        ("1/3/24", "31/12/24 18:00"),
        ("3/1/2024", "12/31/2024 6:00 PM"),
        ("01-Mar-24", "31-Dec-24 18:00"),
        ('"March 1, 2024"', '"December 31, 2024 18:00"'),
    ],
)
def test_dates(tmp_path, written):
    table = table_of(tmp_path, "day,y\n{},1\n,1\n{},1\n".format(*written), ["y"])
    assert table.is_dated(0)
    np.testing.assert_equal(table.days(0, allows_gaps=True)[0], [19783, np.nan, 20088.75])


def test_dates_that_fit_two_orders_or_none(tmp_path):
    table = table_of(tmp_path, "day,y\n1/1/1970,1\n2/1/1970,1\n", ["y"])
    with pytest.raises(ShapewrightError, match=r"line 3: .* may be 02 January 1970 or 01 February"):
        table.days(0)
    assert table.days(0, "%m/%d/%Y")[0].tolist() == [0, 31]
    stated = read_table(table.path, ["y"], Dialect(date_format="%d/%m/%Y"))
    assert stated.days(0, "%m/%d/%Y")[0].tolist() == [0, 1]
    table = table_of(tmp_path, "day,y\nFri 2 Jan 1970,1\n", ["y"])
    stated = read_table(table.path, ["y"], Dialect(date_format="%a %d %b %Y"))
    assert (table.is_dated(0), stated.is_dated(0), stated.days(0)[0][0]) == (False, True, 1)
    with pytest.raises(ShapewrightError, match=r"line 3: '2023-02-29' .* is not a date"):
        table_of(tmp_path, "day,y\n2023-02-28,1\n2023-02-29,1\n", ["y"]).days(0)


def test_a_cell_of_any_length(tmp_path):
    noted = CLEAN.replace("kind", "kind,note").replace("Käfer", "Käfer," + "1" * 140_000 + "x")
    assert read(tmp_path, noted) == VALUES


def table_of(folder, text, expected, has_header=None):
    (folder / "t.csv").write_text(text, "utf-8")
    return read_table(folder / "t.csv", expected, Dialect(has_header=has_header))


@pytest.mark.parametrize(
    ("text", "target"),
    [
        ("0.5,7,1\n2,3,0\n4,5,1\n", "3"),
        ("1,2,3\n4,5,6\n", "3"),
        ("0.5,7,1\n2,8,0\n", "3"),
        ("0,5;7,5;1\n2,5;3;0\n", "3"),
        ("ann\tNA\t3\nbob\t3\t4\n", "3"),
        ("5.1,3.5,setosa\n4.9,3,setosa\n", "3"),
        ("5.1,3.5,setosa\n4.9,3,setosa\n", "setosa"),
        ("5.1,3.5,setosa\n4.9,3,setosa\n", "species"),
        ("red,big,yes\nred,small,no\nblue,big,yes\n", "yes"),
    ],
)
def test_a_table_without_a_header(tmp_path, text, target):
    with pytest.raises(ShapewrightError, match="has no header: line 1 looks like data"):
        table_of(tmp_path, text, [target])
    table = table_of(tmp_path, text, [target], has_header=False)
    assert (table.header, len(table)) == (["1", "2", "3"], text.count("\n"))
    assert len(table_of(tmp_path, text, [target], has_header=True)) == len(table) - 1


@pytest.mark.parametrize(
    ("text", "target"),
    [
        ("0,1,2,3\n1,2,3,cat\n4,3,6,cat\n", "3"),
        (",0,1\n0,5,1\n1,7,0\n", "1"),
        ("country,2010,2020\nChad,1,2\nPeru,3,4\n", "2020"),
        ("1,2,label\n3,4,cat\n5,6,dog\n", "label"),
        ("a,b,3\n1,2,3\n4,5,6\n", "3"),
        ("a,b,c\n1,2,3\n4,5,6\n", "3"),
        ("colour,kind\nred,a\ncolour,kind\n", "kind"),
    ],
)
def test_headers_that_hold_numbers_or_repeat(tmp_path, text, target):
    table = table_of(tmp_path, text, [target])
    assert (table.header, len(table)) == (text.split("\n")[0].split(","), 2)


def test_a_time_may_end_in_utc(tmp_path):
    days, _ = table_of(tmp_path, "when,y\n1970-01-02 12:00:00 UTC,1\n", ["y"]).days(0)
    assert days.tolist() == [1.5]
