"""The same data give the same table however they were saved, or a message that says what to do."""

import gzip
import re
from csv import Error as CsvError
from csv import reader
from io import StringIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from schuss.data.tables import delimited, limits, load_table
from schuss.data.tables.grids import batches_of, joined
from schuss.data.tables.layout import TOP
from schuss.errors import InputError


def csv(frame, **options):
    return frame.to_csv(index=False, lineterminator="\n", **options)


def spelled(frame, column, spell):
    return frame.assign(**{column: frame[column].map(spell, na_action="ignore")})


def with_line(frame, position, line):
    lines = csv(frame).splitlines()
    return "\n".join([*lines[:position], line, *lines[position:]])


def german(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


def assert_same(table, frame):
    clean = load_table(frame, target="paid")
    assert (table.rows, table.columns) == (len(frame), clean.columns)
    for found, expected in zip(table.features, clean.features, strict=True):
        np.testing.assert_array_equal(found.values, expected.values)
    assert table.digest == clean.digest


SAVINGS = {
    "plain": csv,
    "tabs": lambda f: csv(f, sep="\t"),
    "bars": lambda f: csv(f, sep="|"),
    "decimal commas": lambda f: csv(f, sep=";", decimal=","),
    "all quoted": lambda f: csv(f, quoting=1),
    "space after commas": lambda f: csv(f, sep="\t", quoting=2).replace("\t", ", "),
    "padded with NULs": lambda f: csv(f).replace("Lima", "Lima\0\0"),
    "CRLF": lambda f: csv(f).replace("\n", "\r\n"),
    "CR": lambda f: csv(f).replace("\n", "\r"),
    "titles": lambda f: "Orders, by city\nExported:,2024-05-01\n\n" + csv(f),
    "separator line": lambda f: "sep=;\n" + csv(f, sep=";"),
    "group names": lambda f: "Order,,Order,Order,Client,Client\n" + csv(f),
    "units row": lambda f: with_line(f, 1, "EUR,,times,,,"),
    "empty rows": lambda f: with_line(f, 40, ",,,,,\n\n  ") + "\n,,,,,\n",
    "joined files": lambda f: csv(f[:50]) + csv(f[50:]),
    "totals and footnote": lambda f: csv(f) + "Total,,99,,,\nSource: our books\n",
    "empty columns": lambda f: "".join(f",{line},\n" for line in csv(f).splitlines()),
    "spaces around names": lambda f: csv(f.rename(columns=" {} ".format)),
    "NA": lambda f: csv(f, na_rep="NA"),
    "question mark": lambda f: csv(f, na_rep="?"),
    "a space for a blank": lambda f: csv(f, na_rep=" "),
    "a dash for a blank": lambda f: csv(f, na_rep="-"),
    "thousands commas": lambda f: csv(spelled(spelled(f, "amount", "{:,}".format), "visits", "{:,}".format)),
    "thousands points": lambda f: csv(spelled(spelled(f, "amount", german), "visits", german), sep=";"),
    "thousands spaces": lambda f: csv(spelled(f, "visits", lambda n: f"{n:,}".replace(",", "\u202f"))),
    "accounts": lambda f: csv(spelled(f, "amount", lambda n: f"(${-n:,})" if n < 0 else f"${n:,}")),
    "real minus": lambda f: csv(spelled(f, "amount", lambda n: str(n).replace("-", "−"))),
    "units": lambda f: csv(spelled(f, "amount", "{} kg".format)),
    "mixed case": lambda f: csv(f[:30].assign(paid=f.paid[:30].str.upper())) + csv(f[30:], header=False),
    "day first": lambda f: csv(f, date_format="%d/%m/%Y"),
    "month first": lambda f: csv(f, date_format="%m/%d/%y %I:%M %p"),
    "dotted dates": lambda f: csv(f, date_format="%d.%m.%Y"),
    "month names": lambda f: csv(f, date_format="%B %d, %Y"),
    "time zone": lambda f: csv(f, date_format="%Y-%m-%dT02:00:00+02:00"),
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_the_way_of_saving_changes_nothing(orders, load_text, saving):
    assert_same(load_text(SAVINGS[saving](orders)), orders)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_encodings(orders, load_text, encoding):
    text = csv(orders.rename(columns={"amount": "côté €"}))
    table = load_text(text, encoding, target="city")
    assert table.classes == ("Genève", "Lima", "Rome, IT")
    assert next(iter(table.columns)) == "côté €"


@pytest.mark.parametrize(
    ("encoding", "cities"),
    [
        ("cp1251", ["Казань", "Москва", "Омск"]),
        ("cp1253", ["Αθήνα", "Λάρισα", "Πάτρα"]),
        ("shift_jis", ["大阪", "東京", "表参道"]),
        ("gb18030", ["上海", "北京", "广州"]),
        ("big5", ["台北", "新竹", "高雄"]),
        ("euc_kr", ["부산", "서울", "인천"]),
    ],
)
def test_another_script_is_refused_until_its_encoding_is_named(orders, load_text, encoding, cities):
    text = csv(orders.assign(city=cities * 40))
    with pytest.raises(InputError, match="--encoding"):
        load_text(text, saved_as=encoding)
    assert load_text(text, saved_as=encoding, encoding=encoding, target="city").classes == tuple(cities)


@pytest.mark.parametrize("encoding", ["ascii", "klingon", "rot13"])
def test_a_wrong_encoding_is_refused(orders, load_text, encoding):
    with pytest.raises(InputError, match=f"as {encoding} .*--encoding"):
        load_text(csv(orders), encoding=encoding)


@pytest.mark.parametrize("separator", ",;\t|")
def test_arrow_reads_what_the_csv_module_does_or_declines(separator):
    rng, taken = np.random.default_rng(0), 0
    fields = ["", "a", " b ", "1.5", '"x"', f'"x{separator}y"', '"x""y"', '"x\ny"', '""', 'x"y', "é"]
    faults = ['"x', '"x"y', f' "x{separator}y"', f"x{separator}y", "\n", "\r"]
    dialect = {"delimiter": separator, "escapechar": None, "quoting": 0, "skipinitialspace": True, "strict": True}

    def rows(batches):
        return [row for row in zip(*(each.to_pylist() for each in joined("", batches)), strict=True) if any(row)]

    for _ in range(150):
        cells = rng.choice(fields, (TOP + 4, 3)).astype(object)
        cells[rng.integers(TOP - 2, TOP + 4), rng.integers(3)] = rng.choice(fields + faults)
        text = rng.choice(["\n", "\r\n", "\r"]).join(map(separator.join, cells))
        try:
            quick = rows(delimited._regular_batches(text.encode(), dialect))
        except (pa.ArrowInvalid, CsvError):
            continue
        assert quick == rows(batches_of(reader(StringIO(text, newline=""), **dialect)))
        taken += 1
    assert taken > 75


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.CSV.GZ"])
def test_other_formats(orders, tmp_path, name):
    path = tmp_path / name
    if name.endswith("xlsx"):
        orders.to_excel(path, index=False, startrow=2, startcol=1)
    elif name.endswith("parquet"):
        orders.to_parquet(path)
    else:
        path.write_bytes(gzip.compress(csv(orders).encode()))
    assert_same(load_table(path, target="paid"), orders)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match=re.escape(name)):
        load_table(path, target="paid")


def test_floats_survive_text_exactly_even_if_every_column_has_a_decimal_comma(load_text):
    frame = pd.DataFrame(np.random.default_rng(0).lognormal(0, 9, (700, 3)), columns=["a", "b", "paid"])
    assert_same(load_text(csv(frame)), frame)
    assert_same(load_text(csv(frame, sep=";", decimal=",")), frame)


def test_columns_lined_up_with_spaces(orders, load_text):
    frame = orders.drop(columns="city")
    assert_same(load_text(frame.to_string(index=False)), frame)


def test_thousands_points_in_a_workbooks_text(orders, tmp_path):
    path = tmp_path / "book.xlsx"
    spelled(spelled(orders, "amount", german), "visits", german).to_excel(path, index=False)
    with pytest.raises(InputError, match=r'column "visits".*--decimal'):
        load_table(path, target="paid")
    assert_same(load_table(path, target="paid", decimal=","), orders)


def test_a_path_is_no_glob(orders, tmp_path):
    orders[:30].to_csv(tmp_path / "a1.csv", index=False)
    orders.to_csv(tmp_path / "a[1].csv", index=False)
    assert load_table(tmp_path / "a[1].csv", target="paid").rows == 120
    with pytest.raises(InputError, match=r'no file .*did you mean ".*a1\.csv"'):
        load_table(tmp_path / "a*1.csv", target="paid")


def test_a_file_beats_the_built_in_of_its_name(orders, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    orders.to_csv("iris", index=False)
    assert load_table("iris", target="paid").rows == 120


@pytest.mark.parametrize("columns", [["amount", "city", "paid"], ["city", "member", "paid"]])
def test_a_headerless_file_keeps_its_first_row(orders, load_text, columns):
    clean = load_table(orders[columns], target="paid")
    assert load_text(csv(orders[columns], header=False), target=3).digest == clean.digest
    assert load_text(csv(orders[columns]), target=3).digest == clean.digest


def test_odd_rows_of_data_are_not_taken_for_titles_or_totals(load_text):
    lines = [",,,1", *(f"{row * row},film {row % 3},{row % 7},{row % 2}" for row in range(40)), ",Total Recall,3,0"]
    table = load_text("\n".join(lines), target=4)
    assert (table.rows, table.columns["column 1"]) == (42, "number")


def test_numbers_as_column_names(load_text):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 4)))
    assert load_text(csv(frame), target="3").target_name == "3"
    years = csv(frame.set_axis([2019, 2021, 2022, 2024], axis="columns"))
    assert "no header" in load_text(years, target=4).notes[0]
    assert load_text(years, target="2024", header=True).rows == 30


def test_row_names_from_r_do_not_shift_the_columns(orders, load_text):
    table = load_text(orders.to_csv(index_label=False))
    assert table.columns["column 1"] == "ignored: row counter"
    assert table.digest == load_table(orders, target="paid").digest


def test_broken_rows_are_refused_or_reported(orders, load_text):
    with pytest.raises(InputError, match=r"row 41 of orders\.csv has 7 fields"):
        load_text(with_line(orders, 40, "1.5,Rome, IT,3,2024-01-01,no,no"))
    with pytest.raises(InputError, match="quote left open"):
        load_text(with_line(orders, 40, '1.5,"Lima,3,2024-01-01,no,no'))
    notes = load_text(with_line(orders, 40, "1.5,Lima,3")).notes
    assert "row 41" in notes[0]
    assert notes[1] == "Dropped 1 row with no target."


def test_which_sheet(orders, tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        orders[:30].to_excel(book, sheet_name="May", index=False)
        orders.to_excel(book, sheet_name="June", index=False)
    with pytest.raises(InputError, match='"May", "June"; choose one with --sheet'):
        load_table(path, target="paid")
    assert load_table(path, target="paid", sheet="June").rows == 120


@pytest.mark.parametrize(("order", "form"), [("dmy", "%d/%m/%Y"), ("mdy", "%m/%d/%Y")])
def test_day_or_month_first(orders, load_text, order, form):
    early = spelled(orders, "day", lambda day: day.replace(day=day.day % 12 + 1))
    with pytest.raises(InputError, match=r'column "day".*--date-order'):
        load_text(csv(early, date_format=form))
    assert_same(load_text(csv(early, date_format=form), date_order=order), early)
    both = early.assign(other=orders.day)
    assert_same(load_text(csv(both, date_format=form)), both)


@pytest.mark.parametrize(("decimal", "expected"), [(",", 1.234), (".", 1234)])
def test_decimal_mark_or_thousands(load_text, decimal, expected):
    text = "size;paid\n" + "".join(f"1,{234 + 7 * row};{row % 2}\n" for row in range(30))
    with pytest.raises(InputError, match=r'"1,234" in column "size".*--decimal'):
        load_text(text)
    assert load_text(text, decimal=decimal).features[0].values[0] == expected


@pytest.mark.parametrize(("text", "message"), [("", "is empty"), ("a,paid\n", "has 0 rows")])
def test_nothing_to_read(load_text, text, message):
    with pytest.raises(InputError, match=message):
        load_text(text)


@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_COLUMNS", "MAX_CELLS", "MAX_TEXT_BYTES", "MAX_ENCODED_CELLS"])
def test_limits(orders, load_text, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 5)
    with pytest.raises(InputError, match="limit"):
        load_text(csv(orders))
