"""Each way of saving a log gives the market of the clean frame, and so the same fit."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import leadlab as ll
from leadlab.data_schemas.schema import LOG_SCHEMA
from leadlab.data_schemas.tables import read_table
from leadlab.errors import InputError
from tests.input.exports import assert_same_market, small_log

LOG = small_log()
CSV = LOG.to_csv(index=False, lineterminator="\n")
TIMES = ["viewed_at", "posted_at"]


def market_of(source, **settings):
    log = ll.read_log(source, **settings).require(["service_type", "total_reviews"])
    LOG_SCHEMA.validate(log.frame)
    return log.market(intervention="2022-03-11")


def assert_reads_as_clean(source, **settings):
    assert_same_market(market_of(source, **settings), market_of(LOG))


def written(folder, text, encoding="utf-8"):
    (folder / "log.csv").write_bytes(text.encode(encoding))
    return folder / "log.csv"


def csv_of(frame=LOG, **options):
    return frame.to_csv(index=False, **options)


def with_ids(spell):
    return csv_of(LOG.assign(agent_id=LOG["agent_id"].map(spell), lead_id=LOG["lead_id"].map(spell)))


TEXTS = {
    "plain": CSV,
    "tabs": csv_of(sep="\t"),
    "semicolons and decimal commas": csv_of(sep=";", decimal=","),
    "quoted decimal commas": csv_of(decimal=","),
    "byte-order mark": "\ufeff" + CSV,
    "crlf": CSV.replace("\n", "\r\n"),
    "mixed line ends": CSV.replace("\n", "\r\n", 50),
    "upper-case headers": csv_of(LOG.rename(columns=str.upper)),
    "headers in words": csv_of(LOG.rename(columns=lambda name: f" {name.replace('_', ' ').title()} ")),
    "a title": "Lead views, March\n\n" + CSV,
    "a padded title": "Lead views" + "," * 8 + "\n" + "," * 8 + "\n" + CSV,
    "a title and semicolons": "Views, by agent, and lead\n" + csv_of(sep=";", decimal=","),
    "empty rows": CSV.replace("\n", "\n\n,,,,,,,,\n  \n", 5),
    "an index column": LOG.to_csv(),
    "true and false": csv_of(LOG.assign(purchased=LOG["purchased"].map({1: "TRUE", 0: "FALSE"}))),
    "yes and no": csv_of(LOG.assign(purchased=LOG["purchased"].map({1: "yes", 0: "No"}))),
    "day first": csv_of(date_format="%d/%m/%Y %H:%M:%S"),
    "day first with dots": csv_of(date_format="%d.%m.%y %H:%M:%S"),
    "month first with am and pm": csv_of(date_format="%m/%d/%Y %I:%M:%S %p"),
    "month names": csv_of(date_format="%d %b %Y %H:%M:%S"),
    "utc stamps": csv_of(date_format="%Y-%m-%dT%H:%M:%S.000Z"),
    "one offset": csv_of(date_format="%Y-%m-%d %H:%M:%S-03:00"),
    "separate accents": CSV.replace("á", "a\u0301", 9),
    "leading zeros": with_ids("{:06d}".format),
    "18 digits": with_ids(lambda n: 900_000_000_000_000_000 + n),
    "25 digits": with_ids(lambda n: 10**24 + n),
    "ids with a point": with_ids(float),
    "currency": csv_of(LOG.assign(price=LOG["price"].map("R$ {}".format))),
    "shuffled": csv_of(LOG.sample(frac=1, random_state=0).iloc[:, ::-1]),
    "quoted line breaks": csv_of(LOG.assign(remark=["fine"] * (len(LOG) - 1) + ['a,\n"b"'])),
}


@pytest.mark.parametrize("form", TEXTS)
def test_text_forms(tmp_path, form):
    assert_reads_as_clean(written(tmp_path, TEXTS[form]))


FILES = {
    "log.csv.gz": lambda path: LOG.to_csv(path, index=False),
    "log.csv.bz2": lambda path: LOG.to_csv(path, index=False),
    "log.csv.zst": lambda path: path.write_bytes(pa.compress(CSV.encode(), "zstd")),
    "it's [a] *log; --.TSV": lambda path: LOG.to_csv(path, index=False, sep="\t"),
    "log.parquet": LOG.to_parquet,
    "log.xlsx": lambda path: LOG.to_excel(path, index=False, startrow=2),
    "log.dta": lambda path: LOG.to_stata(path, write_index=False, version=118),
}


@pytest.mark.parametrize("name", FILES)
def test_file_types(tmp_path, name):
    FILES[name](tmp_path / name)
    assert_reads_as_clean(tmp_path / name)


FRAMES = {
    "polars": lambda: pl.from_pandas(LOG),
    "polars labels and decimals": lambda: pl.from_pandas(LOG).with_columns(
        pl.col("service_type").cast(pl.Categorical),
        pl.col("price").cast(pl.Decimal(9, 2)),
        pl.col("lead_id").cast(pl.Decimal(38, 0)),
    ),
    "arrow": lambda: pa.table(LOG),
    "arrow-backed": lambda: LOG.convert_dtypes(dtype_backend="pyarrow"),
    "nullable": LOG.convert_dtypes,
    "all text": lambda: LOG.astype(str),
    "objects": lambda: LOG.astype(object),
    "categories": lambda: LOG.astype(dict.fromkeys(["agent_id", "lead_id", "purchased"], "category")),
    "nested and binary columns": lambda: pa.table(LOG.assign(tags=[[1, 2]] * len(LOG), token=b"\xff")),
    "ids in the index": lambda: LOG.set_index(["agent_id", "lead_id"]),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_frames(kind):
    assert_reads_as_clean(FRAMES[kind]())


def test_the_callers_frame_is_left_alone():
    frame = LOG.astype(str).rename(columns=str.upper)
    before = frame.copy()
    market_of(frame)
    pd.testing.assert_frame_equal(frame, before)


def test_ids_that_differ_only_in_zeros_stay_apart(tmp_path):
    text = with_ids(lambda n: "0" * (n % 2) + str(n // 2))
    assert market_of(written(tmp_path, text)).n_leads == LOG["lead_id"].nunique()


def test_typed_text_stays_text_and_a_setting_keeps_it_so_in_a_csv(tmp_path):
    frame = LOG.assign(postcode=(LOG["lead_id"] % 3 + 10_001).astype(str))
    assert ll.read_log(frame).frame["postcode"].dtype == "category"
    assert (
        ll.read_log(written(tmp_path, csv_of(frame)), text=["postcode"]).frame["postcode"].dtype == "category"
    )


def test_columns_are_mapped():
    frame = LOG.rename(columns={"agent_id": "Pro", "price": "cost", "service_type": "Tipo"}).assign(
        price="n/a"
    )
    assert_reads_as_clean(frame, columns={"agent_id": "pro", "price": "cost", "service_type": "Tipo"})


def serials(origin, unit):
    return LOG.assign(**{name: (LOG[name] - pd.Timestamp(origin)) / pd.Timedelta(1, unit) for name in TIMES})


@pytest.mark.parametrize(
    ("text", "encoding", "settings"),
    [
        (CSV, "cp1252", {"encoding": "cp1252"}),
        (CSV, "utf-16", {"encoding": "utf-16"}),
        (csv_of(serials("1970-01-01", "s")), "utf-8", {"time_unit": "s"}),
        (csv_of(serials("1899-12-30", "D")), "utf-8", {"time_unit": "excel"}),
    ],
    ids=["cp1252", "utf-16", "epoch", "serial"],
)
def test_a_doubt_names_the_setting_that_settles_it(tmp_path, text, encoding, settings):
    path = written(tmp_path, text, encoding)
    with pytest.raises(InputError, match=f"`{next(iter(settings))}`"):
        ll.read_log(path)
    assert_reads_as_clean(path, **settings)


def test_dates_that_read_both_ways_need_dayfirst(tmp_path):
    log = small_log(days=8)
    path = written(tmp_path, csv_of(log, date_format="%d/%m/%Y %H:%M:%S"))
    with pytest.raises(InputError, match=r"day-first or month-first.*`dayfirst`"):
        ll.read_log(path)
    assert ll.read_log(path, dayfirst=True).frame["viewed_at"].tolist() == log["viewed_at"].tolist()


def test_a_mark_that_reads_both_ways_needs_decimal(tmp_path):
    prices = 950 + 5 * LOG["lead_id"]
    path = written(
        tmp_path, csv_of(LOG.assign(price=prices.map(lambda p: f"{p:,}".replace(",", "."))), sep=";")
    )
    with pytest.raises(InputError, match=r"`price`.*`decimal`"):
        ll.read_log(path)
    assert ll.read_log(path, decimal=",").frame["price"].tolist() == prices.tolist()


def test_a_sheet_of_notes_is_passed_over(tmp_path):
    with pd.ExcelWriter(tmp_path / "log.xlsx") as book:
        pd.DataFrame({"About": ["price"]}).to_excel(book, sheet_name="Read me", index=False)
        LOG.to_excel(book, sheet_name="views", index=False)
    assert_reads_as_clean(tmp_path / "log.xlsx")


def test_a_measurement_with_units_does_not_become_a_factor(tmp_path):
    extra = {
        "distance": LOG["lead_id"].map("{} km".format),
        "band": LOG["purchased"].map({0: "1-5", 1: "6+"}),
    }
    log = ll.read_log(written(tmp_path, csv_of(LOG.assign(**extra))))
    assert list(log.require(["band"]).frame["band"].cat.categories) == ["1-5", "6+"]
    with pytest.raises(InputError, match="`distance`: text that is not a number"):
        log.require(["distance"])


@pytest.mark.parametrize("date", ["2022/03/13", "13/03/2022", "13 Mar 2022", np.datetime64("2022-03-13")])
def test_interventions_in_any_clear_form(date):
    assert ll.read_log(LOG).market(intervention=date).interventions == (pd.Timestamp("2022-03-13"),)


def test_a_workbook_with_several_sheets_needs_sheet(tmp_path):
    with pd.ExcelWriter(tmp_path / "log.xlsx") as book:
        LOG.head(5).to_excel(book, sheet_name="sample", index=False)
        LOG.to_excel(book, sheet_name="views", index=False)
    with pytest.raises(InputError, match="`sheet`"):
        ll.read_log(tmp_path / "log.xlsx")
    assert_reads_as_clean(tmp_path / "log.xlsx", sheet="views")


def test_partitioned_parquet_keeps_market_names(tmp_path):
    pd.concat([LOG.assign(market=name) for name in ("007", "7")]).to_parquet(
        tmp_path / "log", partition_cols=["market"]
    )
    assert ll.read_log(tmp_path / "log").markets == ("007", "7")


@pytest.mark.parametrize("name", ["log.csv", "log.csv.gz", "log.parquet", "log.xlsx", "log.dta"])
@pytest.mark.parametrize("content", [b"", bytes(range(256)) * 9], ids=["empty", "noise"])
def test_damaged_files_are_refused_by_name(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        ll.read_log(tmp_path / name)


def test_any_table_is_read_with_types(tmp_path):
    path = written(
        tmp_path, "Export\nItem Code;Unit Cost;ok;note\n007;1.250,5;yes;1\n7;;no;2\n8;3,25;no;3+\n"
    )
    table = read_table(path, needs=["item_code", "unit_cost"])
    assert table["item_code"].tolist() == ["007", "7", "8"] and table["ok"].tolist() == [1, 0, 0]
    np.testing.assert_array_equal(table["unit_cost"], [1250.5, np.nan, 3.25])
    with pytest.raises(InputError, match=r"`note`.*row 3 '3\+'.*`text`"):
        read_table(path)


@pytest.mark.parametrize("row", ["1,2", "1,2,3,4,5,6,7,8,9,10", '1,2,3,4,5,6,"open,8,9'])
@pytest.mark.parametrize("place", [5, 3000], ids=["early", "past the sample"])
def test_a_malformed_row_is_never_skipped(tmp_path, row, place):
    header, *lines = CSV.splitlines()
    lines *= 6
    with pytest.raises(InputError):
        ll.read_log(written(tmp_path, "\n".join([header, *lines[:place], row, *lines[place:]])))


@pytest.mark.parametrize("mark", [";", "\t", "|"])
@pytest.mark.parametrize("title", ["", "Totals, March\n\n"])
def test_decimal_commas_in_every_column_are_not_separators(tmp_path, mark, title):
    (tmp_path / "table.csv").write_text(title + "at;total\n-10,5;0,1778\n2,25;3,5\n".replace(";", mark))
    assert read_table(tmp_path / "table.csv").to_dict("list") == {"at": [-10.5, 2.25], "total": [0.1778, 3.5]}
