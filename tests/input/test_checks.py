import numpy as np
import pandas as pd
import pytest

import leadlab as ll
from leadlab import limits
from leadlab.data_schemas.log import inspect_log
from leadlab.data_schemas.reading import Reading
from leadlab.errors import InputError, LimitError
from tests.input.exports import assert_same_market, small_log

LOG = small_log()
SALES = LOG.index[LOG["purchased"] == 1]
PASSED = LOG.index[LOG.groupby(["agent_id", "lead_id"])["purchased"].transform("max") == 0]
FALL = LOG.index[LOG.groupby("lead_id")["observed_competition"].shift() > 0][-1]
SECOND_SALE = SALES[LOG.loc[SALES, "lead_id"].duplicated()][0]


def edited(rows, log=LOG, **values):
    log = log.copy()
    for name, value in values.items():
        log[name] = log[name].astype(object) if name in log else np.nan
        log.loc[rows, name] = value
    return log


def defects_of(log, **options):
    return inspect_log(
        {"views": log}, Reading(), covariates=["total_reviews", "service_type"], **options
    ).defects


REBOUGHT = pd.concat(
    [LOG, LOG.loc[SALES[:1]].assign(viewed_at=lambda row: row["viewed_at"] + pd.Timedelta("1s"))]
)
PROBLEMS = {
    "missing": (edited([4, 9], price=None), r"`price`: a missing value in 2 of .* rows 5, 10", True),
    "missing id": (edited(4, agent_id=None), r"`agent_id`: a missing value in 1 of .*row 5", True),
    "missing covariate": (edited(4, total_reviews=None), r"`total_reviews`: a missing value.*row 5", True),
    "infinite": (edited(4, price=np.inf), r"`price`: an infinite value.*row 5", True),
    "infinite covariate": (edited(4, total_reviews=np.inf), r"`total_reviews`: an infinite", True),
    "negative": (edited(4, price=-1), r"`price`: a negative value", True),
    "not a number": (edited(4, price="about 3"), r"not a number.*row 5 'about 3'", True),
    "half numbers": (edited(4, LOG.astype(str), total_reviews="many"), r"row 5 'many'.*`text`", True),
    "not an answer": (edited(PASSED[0], purchased=2), r"`purchased`: neither yes nor no", True),
    "not a date": (edited(4, viewed_at="soon"), r"`viewed_at`: text that is not a date.*row 5", True),
    "rounded id": (edited(4, lead_id="9.00E+17"), r"`lead_id`: an id stored as a rounded number", True),
    "early": (edited(0, viewed_at=pd.Timestamp("2022-02-01")), r"before posting.*row 1 ", True),
    "late": (edited(len(LOG) - 1, viewed_at=pd.Timestamp("2022-05-01")), r"after expiry.*`lifetime`", True),
    "reposted": (edited(9, posted_at=LOG["viewed_at"][9]), r"a second posting time.*row 10 ", True),
    "duplicate": (pd.concat([LOG, LOG.loc[SALES[:3]]]), r"a duplicate of an earlier row in 3 of", False),
    "falling": (edited(FALL, observed_competition=0), rf"a count that falls.*row {FALL + 1} ", False),
    "falling often": (LOG.assign(observed_competition=LOG.index % 3), r"a count that falls", True),
    "fraction": (edited(FALL, observed_competition=9.5), r"not a count", True),
    "own purchase counted": (
        LOG.assign(observed_competition=LOG["observed_competition"] + LOG["purchased"]),
        r"includes the row's own purchase",
        True,
    ),
    "hire": (edited(PASSED[0], hired=1), rf"a hire without a purchase.*row {PASSED[0] + 1} ", True),
    "two hires": (edited(SALES[SALES <= SECOND_SALE], hired=1), r"a second hire for one lead in 1 of", True),
    "bought twice": (REBOUGHT, r"the same agent buying a lead twice", False),
    "over budget": (edited(SALES[0], LOG.assign(budget=99), budget=1), r"a purchase above the budget", False),
    "no purchases": (LOG.assign(purchased=0), r"no purchases", True),
    "one price": (LOG.assign(price=30), r"no price variation", True),
    "no column": (LOG.rename(columns={"price": "prices"}), r"no column `price`.*price=prices", True),
    "label": (edited(4, service_type="HEAVY"), r"only in case.*row 5 'HEAVY'", False),
}


def test_a_clean_log_has_no_defects():
    assert defects_of(LOG, intervention="2022-03-10") == ()


@pytest.mark.parametrize("name", PROBLEMS)
def test_each_problem_is_named_with_its_rows(name):
    log, pattern, blocking = PROBLEMS[name]
    (defect,) = [each for each in defects_of(log) if pd.Series(each.message).str.contains(pattern).all()]
    assert defect.blocking == blocking
    if blocking:
        with pytest.raises(InputError, match=pattern):
            ll.read_log(log).require(["total_reviews"])
    else:
        assert defect.message in ll.read_log(log).require(["service_type"]).market().notes


def test_every_problem_comes_in_one_pass_even_with_pandera_switched_off():
    from pandera.config import config_context

    log = edited(0, edited(PASSED[3], edited(4, price=None), hired=1), viewed_at=pd.Timestamp("2022-02-01"))
    with config_context(validation_enabled=False):
        text = " ".join(
            each.message for each in defects_of(pd.concat([log, log[-1:]]), intervention="2023-01-01")
        )
    for words in ("missing value", "before posting", "hire without", "duplicate", "outside the log"):
        assert words in text


def test_duplicates_do_not_change_the_market():
    assert_same_market(ll.read_log(pd.concat([LOG, LOG[::3]])).market(), ll.read_log(LOG).market())


def test_a_flaw_in_an_unused_column_blocks_nothing():
    assert len(ll.read_log(edited(4, LOG.astype(str), total_reviews="many")).frame) == len(LOG)


@pytest.mark.parametrize(
    ("settings", "hint"),
    [
        ({"day_first": True}, "dayfirst"),
        ({"timezone": "America/SaoPaulo"}, "America/Sao_Paulo"),
        ({"columns": {"budgt": "total_reviews"}}, "budget"),
        ({"columns": {"budget": "total_review"}}, "total_reviews"),
    ],
)
def test_a_mistyped_setting_gets_the_nearest_name(settings, hint):
    with pytest.raises(InputError, match=f"Did you mean '{hint}'"):
        ll.read_log(LOG, **settings)


@pytest.mark.parametrize("date", ["2021-01-01", "03/04/2022", "", 20220310, pd.NaT, ["2022-03-10"] * 2])
def test_bad_interventions_are_refused(date):
    with pytest.raises(InputError, match="intervention"):
        ll.read_log(LOG).market(intervention=date)


@pytest.mark.parametrize("what", ["rows", "columns", "set size"])
@pytest.mark.parametrize("form", ["frame", "csv", "parquet"])
def test_input_past_a_limit_is_refused(tmp_path, monkeypatch, what, form):
    monkeypatch.setitem(limits.LIMITS, what, (2, "Remedy."))
    source = LOG if form == "frame" else tmp_path / f"log.{form}"
    if form != "frame":
        getattr(LOG, f"to_{form}")(source, index=False)
    with pytest.raises(LimitError, match=f"limit on {what} is 2"):
        ll.read_log(source).market()
