"""The same data give the same table however they were saved, or a message that says what to do."""

import gzip
import re
import tracemalloc
import zipfile
from csv import Error as CsvError
from csv import reader
from importlib import import_module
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
    "comments": lambda f: "# made by, and for, us\n%\n" * 70 + with_line(f, 50, "# a remark") + "\n# the end",
    "questions and codes": lambda f: with_line(f, 1, "Sum?,Where?,How often?,When?,In?,Paid?\n{a},{b},{c},{d},{e},{f}"),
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


WRITERS = {
    "a.xlsx": lambda f, path: f.to_excel(path, index=False, startrow=2, startcol=1),
    "a.parquet": pd.DataFrame.to_parquet,
    "a.feather": pd.DataFrame.to_feather,
    "a.orc": pd.DataFrame.to_orc,
    "a.json": lambda f, path: f.to_json(path, date_format="iso"),
    "a.jsonl.gz": lambda f, path: f.to_json(path, orient="records", lines=True, date_format="iso"),
    "a.xml": lambda f, path: f.to_xml(path, index=False, parser="etree"),
    "a.dta": lambda f, path: f.to_stata(path, write_index=False, version=118),
    "a.csv.zst": lambda f, path: path.write_bytes(pa.compress(csv(f).encode(), "zstd")),
    **dict.fromkeys(
        ["a.CSV.GZ", "a.csv.bz2", "a.csv.xz", "a.zip", "a.tar.gz"], lambda f, path: f.to_csv(path, index=False)
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_other_formats(orders, tmp_path, name):
    WRITERS[name](orders, path := tmp_path / name)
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
    assert load_text(years, target=4).target_name == load_text(years, target="2024").target_name == "2024"
    assert load_text(csv(frame.set_axis(range(400, 440, 10), axis="columns")), target="430").rows == 30
    odd = csv(frame.set_axis([7, 3, 2, 4], axis="columns"))
    assert "no header" in load_text(odd, target=4).notes[0]
    assert load_text(odd, target=4, header=True).rows == 30


def test_years_in_the_first_row_of_data_are_no_header(load_text):
    built = np.random.default_rng(0).integers(1900, 2000, 60)
    assert load_text("".join(f"{year},{year + 3 + year % 7},2010\n" for year in built), target=2).rows == 60


def test_comments_around_columns_lined_up_with_spaces(orders, load_text):
    frame = orders.drop(columns="city")
    head, *lines = frame.to_string(index=False).splitlines()
    remarks = [f"# remark {at}, on the instruments" for at in range(150)]
    table = load_text("\n".join([*remarks, f"# {head}", *lines[:70], "# moved to a new site that day", *lines[70:]]))
    assert_same(table, frame)
    assert table.notes[0] == "Skipped 150 lines of comments above the table."


def test_a_hash_may_begin_a_name_or_a_value(orders, load_text):
    for first in ({"#": np.arange(120) % 5}, {"# of rooms": np.arange(120) % 5}, {"#tag": ["#a", "# b", "#c"] * 40}):
        frame = pd.concat([pd.DataFrame(first), orders], axis="columns")
        assert_same(load_text(csv(frame)), frame)


def test_spaces_with_one_tab_before_the_last_field(load_text):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(9, 500, (60, 4)).round(1)).assign(name=rng.choice(["ford pinto", "amc"], 60))
    text = "".join(f'{a}   {b}   {c}  {d}\t"{name}"\n' for a, b, c, d, name in frame.to_numpy())
    assert load_text(text, target=1).digest == load_table(frame, target="0").digest


@pytest.mark.parametrize("target", ["Region", "Tea", 8])
def test_a_surveys_two_rows_of_names(load_text, target):
    rng = np.random.default_rng(0)
    head = "RespondentID,Do you cook?,Rank these,,,Rate these,,Region\n,Response,Soup,Tea,Rice,Soup,Cake,Response\n"
    names = ["RespondentID", "Do you cook?", "Rank these: Soup", "Tea", "Rice", "Rate these: Soup", "Cake", "Region"]
    frame = pd.DataFrame(rng.integers(1, 4, (60, 8)), columns=names).assign(RespondentID=7 * np.arange(60))
    frame[["Do you cook?", "Region"]] = rng.choice(["A", "B"], (60, 2))
    found, clean = load_text(head + csv(frame, header=False), target=target), load_table(frame, target=target)
    assert (found.columns, found.digest) == (clean.columns, clean.digest)


def test_years_of_two_digits_lie_close_together(orders, load_text):
    for first, years in ((1950, 40), (1925, 75), (1995, 50)):
        days = np.random.default_rng(0).integers(0, 365 * years, 120)
        frame = orders.assign(day=pd.Timestamp(first, 1, 1) + pd.to_timedelta(days, "D"))
        assert_same(load_text(csv(frame, date_format="%d/%m/%y")), frame)
    century = orders.assign(day=[f"13/01/{row % 100:02}" for row in range(120)])
    with pytest.raises(InputError, match=r'column "day".*all of a century'):
        load_text(csv(century))


def test_three_decimals_among_decimal_commas(orders, load_text):
    frame = orders.assign(height=np.random.default_rng(0).uniform(1, 9, 120).round(3))
    commas = spelled(frame, "height", lambda height: f"{height:.3f}".replace(".", ","))
    text = csv(spelled(commas, "amount", german))
    assert_same(load_text(text), frame)
    assert load_text(text, ignore="amount").features[-1].values.max() < 9
    mixed = frame.assign(height=[*commas.height[:2], "2,5", *frame.height[3:]])
    for doubtful in (commas.assign(width="2,5"), mixed):
        with pytest.raises(InputError, match=r'column "height".*--decimal'):
            load_text(csv(doubtful))


def test_an_archive_may_hold_one_table_and_its_description(orders, tmp_path):
    with zipfile.ZipFile(path := tmp_path / "orders.zip", "w") as archive:
        archive.writestr("README.txt", "About the orders")
        archive.writestr("__MACOSX/._orders.parquet", "")
        archive.writestr("data/orders.parquet", orders.to_parquet())
    assert_same(load_table(path, target="paid"), orders)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("test.csv", csv(orders))
    with pytest.raises(InputError, match=r'holds "data/orders.parquet", "test.csv"; unpack'):
        load_table(path, target="paid")


def test_arff(orders, tmp_path):
    frame = orders[["amount", "member", "paid"]]
    head = (
        "% about, orders\n@relation o\n@attribute amount numeric\n@attribute member {yes,no}\n@attribute paid {yes,no}"
    )
    (path := tmp_path / "a.arff").write_text(f"{head}\n@data\n{csv(frame, header=False, na_rep='?')}")
    assert_same(load_table(path, target="paid"), frame)


@pytest.mark.parametrize(("name", "cause"), [("a.pkl.gz", "a pickle"), ("a.sqlite", "a database"), ("a.rds", "R's")])
def test_other_kinds_of_file_are_refused_by_name(orders, tmp_path, name, cause):
    orders.to_pickle(tmp_path / name)
    with pytest.raises(InputError, match=cause):
        load_table(tmp_path / name, target="paid")


def test_a_stray_cell_is_named_before_its_rectangle_is_read(orders, tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        orders.to_excel(book, sheet_name="May", index=False)
        orders.to_excel(book, sheet_name="June", index=False)
        book.sheets["May"]["AZ100000"] = "x"
    with pytest.raises(InputError, match=r'"May".*AZ100000'):
        load_table(path, target="paid", sheet="May")
    assert load_table(path, target="paid", sheet="June").rows == 120


def test_a_text_past_the_limit_of_cells_is_refused_before_it_is_kept(tmp_path, monkeypatch):
    (path := tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"a,b,c,d\n" + b"1,2,3,4\n" * 1_000_000))
    monkeypatch.setattr(limits, "MAX_CELLS", 3_900_000)
    monkeypatch.setattr(limits, "BLOCK_BYTES", 2**12)
    import_module("clevercsv")
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="cells, and the limit is 3,900,000"):
            load_table(path, target="a")
        assert tracemalloc.get_traced_memory()[1] < 2**21
    finally:
        tracemalloc.stop()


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


@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_COLUMNS", "MAX_CELLS", "MAX_BYTES", "MAX_ENCODED_CELLS"])
def test_limits(orders, load_text, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 5)
    with pytest.raises(InputError, match="limit"):
        load_text(csv(orders))
