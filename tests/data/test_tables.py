"""A table as spreadsheets save it gives the clean file's values, or a message with the cause."""

import pytest

from shapewright import ShapewrightError
from shapewright.data.tables import read_table

CLEAN = "size,site,kind\n1204.25,north,Käfer\n-0.5,south,moth\n3,north,moth\n"
GERMAN = "size;site;kind\n1.204,25;north;Käfer\n-0,5;south;moth\n3;north;moth\n"
VALUES = [[1204.25, -0.5, 3], ["north", "south", "north"], ["Käfer", "moth", "moth"]]


def read(folder, content, decimal=None, name="t.csv"):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    table = read_table(path, ["kind"], decimal)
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
    (CLEAN.encode("cp1252"), "not valid UTF-8"),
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


def test_a_workbook_is_told_apart(tmp_path):
    with pytest.raises(ShapewrightError, match="is a workbook"):
        read(tmp_path, b"PK\3\4", name="t.xlsx")


def test_a_cell_of_any_length(tmp_path):
    noted = CLEAN.replace("kind", "kind,note").replace("Käfer", "Käfer," + "1" * 140_000 + "x")
    assert read(tmp_path, noted) == VALUES


def table_of(folder, text, expected, has_header=None):
    (folder / "t.csv").write_text(text, "utf-8")
    return read_table(folder / "t.csv", expected, None, has_header)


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
    assert (table.header, len(table.rows)) == (["1", "2", "3"], text.count("\n"))
    assert len(table_of(tmp_path, text, [target], has_header=True).rows) == len(table.rows) - 1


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
    assert (table.header, len(table.rows)) == (text.split("\n")[0].split(","), 2)
