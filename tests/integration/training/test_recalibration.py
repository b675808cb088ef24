"""Quick versions of benchmarks/studies/recalibration.py, and the command."""

import json
from functools import cache

import pandas as pd
import pytest
from click.testing import CliRunner

from benchmarks.studies.recalibration import (
    SITES,
    compare_models,
    fit_parent,
    simulate_cohorts,
    simulate_site,
)
from nextmarker import DEMO_STORE, score_request
from nextmarker_training import InputError, load_cohort, load_model, recalibrate_model
from nextmarker_training.cli import main
from nextmarker_training.demo.clinic import STUDY
from nextmarker_training.demo.synthetic_clinic import convert_to_two_class_cohort

SAME_SITE, SLOW_SITE, _ = SITES
LOCAL_TABLE = simulate_site(SLOW_SITE, 200, seed=1, is_censored=True)


@cache
def get_parent(variant):
    return fit_parent(variant, seed=0)


@cache
def get_cohorts(site, seed):
    return simulate_cohorts(site, seed, 200, 500)


def compute_mean_metrics(variant, site, seed_count):
    parent = get_parent(variant)
    return pd.DataFrame(compare_models(parent, *get_cohorts(site, seed)) for seed in range(seed_count)).mean()


@pytest.mark.parametrize("variant", ["joint", "auto"])
def test_mean_risk_is_corrected_at_a_site_with_half_the_risk(variant):
    metrics = compute_mean_metrics(variant, SLOW_SITE, seed_count=8)
    assert metrics["error before"] > 0.1
    assert abs(metrics["error after"]) < 0.03


@pytest.mark.parametrize("variant", ["joint", "auto"])
def test_little_is_lost_at_a_site_like_the_cohort(variant):
    metrics = compute_mean_metrics(variant, SAME_SITE, seed_count=4)
    assert metrics["IPA after"] > metrics["IPA before"] - 0.01


@pytest.mark.parametrize("variant", ["joint", "quadratic"])
def test_command_stores_a_version_that_names_its_parent(variant, tmp_path):
    parent = load_model(DEMO_STORE, f"demo-{variant}")
    version = parent.save(tmp_path, "clinic")
    table = (
        LOCAL_TABLE
        if variant == "joint"
        else convert_to_two_class_cohort(LOCAL_TABLE.assign(last_confirmed=0))
    )
    table.to_csv(tmp_path / "local.csv", index=False)
    arguments = ["recalibrate", str(tmp_path / "local.csv"), "--model", "clinic", "--store", str(tmp_path)]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert "as clinic@2-" in result.stdout
    assert f"Recalibrated from clinic@{version}" in result.stderr
    details = load_model(tmp_path, "clinic").model.card.details
    before, after = (details["recalibration"][stage] for stage in ("before", "after"))
    assert details["parent"] == f"clinic@{version}"
    assert after["ipa"] > before["ipa"]
    assert details["recalibration"]["marker_offsets"]["ravlt"] < 0
    arguments[3] = f"clinic@{version}"
    output = CliRunner().invoke(main, [*arguments, "--name", "local", "--json"]).stdout
    assert json.loads(output)["recalibration"] == details["recalibration"]


@pytest.mark.parametrize("variant", ["joint", "auto"])
def test_a_site_prior_replaces_the_recalibrated_baseline(variant):
    parent = load_model(DEMO_STORE, f"demo-{variant}")
    recalibrated = recalibrate_model(parent, load_cohort(LOCAL_TABLE, STUDY))
    before, after = (
        [score_request(fitted.model, {"age": 73}, policy)["prior"] for policy in ({}, {"prior": 0.4})]
        for fitted in (parent, recalibrated)
    )
    assert after[0] < 0.8 * before[0]
    assert after[1] == pytest.approx(before[1], abs=0.005)


@pytest.mark.parametrize(
    ("name", "table", "message"),
    [
        ("demo-joint", LOCAL_TABLE[LOCAL_TABLE["subject"] < "clinic-0020"], "Too few subjects"),
        ("demo-joint", LOCAL_TABLE.assign(outcome=0), "needs `event_time`"),
        ("demo-auto", LOCAL_TABLE.assign(event_time=LOCAL_TABLE["event_time"] / 5), "shorter follow-up"),
        ("demo-screening", LOCAL_TABLE, "expected 'prognosis'"),
    ],
)
def test_unusable_inputs_are_rejected(name, table, message):
    with pytest.raises(InputError, match=message):
        recalibrate_model(load_model(DEMO_STORE, name), load_cohort(table))
