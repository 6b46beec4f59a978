import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ccnf_torch.errors import InputError
from ccnf_torch.tables import formats
from ccnf_torch.tables.formats import read_table
from ccnf_torch.tables.writing import format_csv

CLEAN = "group,target\nZoë,1.5\nJosé,-0.25\n007,1.125\n"
VARIANTS = {
    "clean": CLEAN.encode(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").encode(),
    "semicolons": CLEAN.replace(",", ";").encode(),
    "spaces and case": CLEAN.replace("group,target", " Group , TARGET ").encode(),
    "empty rows": CLEAN.replace("\n", "\n\n,\n").encode(),
    "title": ('Party scores, "final"\n\n' + CLEAN).encode(),
    "sep line": ("sep=;\n" + CLEAN.replace(",", ";")).encode(),
    "trailing delimiter": CLEAN.replace("\n", ",\n").encode(),
    "spaces as delimiters": CLEAN.replace(",", "   ").replace("\n", " \n ").encode(),
    "space before quotes": CLEAN.replace("Zoë,1.5", '"Zoë", "1.5"').encode(),
    "short rows": CLEAN.replace("target", "target,note").replace("1.5", "1.5,x").encode(),
    "repeated header": CLEAN.replace("José", "group,target\nJosé").encode(),
    "comma in a name": CLEAN.replace(",", ";").replace("\n", ";a, b\n").encode(),
    "unicode minus": CLEAN.replace("-", "\u2212").encode(),
}


def parse_content(directory, content):
    path = directory / "t.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    rows = read_table(path, ["group", "target"])
    values = rows.read_text("group"), rows.read_numbers("target").tolist()
    rows.check()
    return values


@pytest.mark.parametrize("variant", VARIANTS)
def test_csv_variants_parse_identically(tmp_path, variant):
    assert parse_content(tmp_path, VARIANTS[variant]) == (
        ["Zoë", "José", "007"],
        [1.5, -0.25, 1.125],
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("group,target\n", "no rows"),
        ("group,score\na,1\n", "no column 'target'; its columns are: group, score"),
        ("group,target,Target\na,1,2\n", "more than one column"),
        ('group,target\na,"1,234"\n', "line 2: target is '1,234', which may be thousands"),
        ("group;target\na;1.234\nb;2,5\n", "line 2: target is '1.234', which may be thousands"),
        ("group,target\na,1,5\n", "line 2: 3 cells under a header of 2"),
        ("group,target\na,1\nb,2\nTotal,3\n", "line 4: 'Total' looks like a row of totals"),
        ('group,target,note\na,1,"x\nb,2,y\n', "quote left open on line 2"),
        ('group,target,note\na,1,"x\ny"\nb\n\nc,?,z\n', "line 6: target is '\\?'"),
        ("group,target\na,1_0\n", "not a usable number"),
        ("group,target\na,inf\n", "not a usable number"),
        (b"PK\x03\x04\x00\x00\x81\x8d", "not a text table"),
    ],
)
def test_invalid_table_raises(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        parse_content(tmp_path, content)


def test_all_errors_are_reported_in_line_order(tmp_path):
    with pytest.raises(
        InputError, match=r"(?s)line 3: target is 'x'.*line 5: group is empty.*line 6"
    ):
        parse_content(tmp_path, "title\ngroup,target\na,x\n\n,1\nb,NaN\n")


def test_oversized_table_raises(tmp_path):
    path = tmp_path / "t.csv"
    with path.open("wb") as file:
        file.truncate(formats.MAX_BYTES + 1)
    with pytest.raises(InputError, match="limit of 8 GB"):
        read_table(path, ["group"])


def test_read_dates_converts_dates_to_seconds(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("time\n2026-03-14\n2026-03-14 02:00+01:00\n")
    assert np.diff(read_table(path, ["time"]).read_dates("time")) == [3600]


def test_escaped_formulas_round_trip(tmp_path):
    names = ["=1+1", "@a", "-x.jpg", "'=b", 'a,"b"']
    text = format_csv([["group", "target"], *([name, -1.5] for name in names)])
    assert not any(line.startswith(("=", "@", "-")) for line in text.splitlines())
    assert parse_content(tmp_path, text) == (names, [-1.5] * 5)


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*',;\t"\n\r .-e1x\0é', "group", "target"]), max_size=25))
def test_arbitrary_text_parses_or_raises_input_error(tmp_path_factory, tokens):
    try:
        groups, values = parse_content(
            tmp_path_factory.getbasetemp(), "group,target\n" + "".join(tokens)
        )
    except InputError as error:
        assert "t.csv" in str(error)
    else:
        assert all(groups) and np.isfinite(values).all()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.5", "1,234", "12"], [1234.5, 1234, 12]),
        (["1.234,5", "1.234", "0,5"], [1234.5, 1234, 0.5]),
        (["1 234,5", "12\u00a0345"], [1234.5, 12345]),
        (["1,234,567", "1,234"], [1234567, 1234]),
        (["950", "1,234"], [950, 1234]),
        (["0,165", "2,272"], [0.165, 2.272]),
        (["$1,200.50", "-$3", "4 €"], [1200.5, -3, 4]),
        (["12.5%", "50 %"], [0.125, 0.5]),
        (["TRUE", "false", "NA"], [1, 0, np.nan]),
        ([" 1e3 ", "+2", "#N/A"], [1000, 2, np.nan]),
    ],
)
def test_displayed_numbers_are_parsed(tmp_path, cells, expected):
    path = tmp_path / "t.tsv"
    path.write_text("a\tb\n" + "".join(f"{cell}\tx\n" for cell in cells), "utf-8")
    rows = read_table(path, ["a"])
    np.testing.assert_array_equal(rows.read_numbers("a", optional=True), expected)
    rows.check()


@pytest.mark.parametrize(
    "form",
    ["%Y-%m-%d", "%Y%m%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%y", "%d-%b-%y", "%B %d, %Y"],
)
def test_date_formats_give_the_same_seconds(form):
    dates = pd.date_range("2024-01-01", periods=40, tz="UTC")
    rows = read_table(pd.DataFrame({"day": dates.strftime(form)}), ["day"])
    assert rows.read_dates("day").tolist() == [date.timestamp() for date in dates]


def test_ambiguous_dates_raise():
    rows = read_table(pd.DataFrame({"day": ["01/01/2024", "01/02/2024"]}), ["day"])
    rows.read_dates("day")
    with pytest.raises(InputError, match="row 1: day is '01/02/2024', whose day or month"):
        rows.check()
