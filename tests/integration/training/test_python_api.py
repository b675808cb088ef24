"""The public Python API, and its agreement with the commands and the server."""

import json

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from click.testing import CliRunner
from statsmodels.duration.hazard_regression import PHReg

import nextmarker
import nextmarker_training as api
from nextmarker_training.cli import main
from nextmarker_training.demo.clinic import STUDY, simulate_clinic_table
from nextmarker_training.demo.synthetic_clinic import simulate_patients
from nextmarker_training.demo.tables import simulate_differential_table, simulate_screening_table
from tests.support.application import start_application
from tests.support.cohorts import EXAMPLES, write_pbcseq
from tests.support.samples import get_sample_path

COVARIATES = ["sex", "education", "apoe4"]
TABLE = simulate_clinic_table(simulate_patients(150, seed=3, mortality=True), seed=3)
# Some subjects lack a covariate, and nobody repeats abeta42.
TABLE = TABLE.assign(education=TABLE["education"].mask(TABLE["subject"].str.endswith("2")))
TABLE = TABLE[(TABLE["marker"] != "abeta42") | (TABLE["time"] == 0)]
NEW_PATIENTS = simulate_clinic_table(simulate_patients(12, seed=4, mortality=True), seed=4)
NEW_PATIENTS = NEW_PATIENTS.assign(sex=NEW_PATIENTS["sex"].mask(NEW_PATIENTS["subject"].str.endswith("1")))
WRITERS = {
    "csv.gz": lambda frame, path: frame.to_csv(path, sep=";", decimal=",", index=False),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "parquet": pd.DataFrame.to_parquet,
    "sav": pyreadstat.write_sav,
    "dta": lambda frame, path: frame.to_stata(path, write_index=False),
    "xpt": pyreadstat.write_xport,
}


def run_command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def build_request(rows, landmark, covariate_names):
    first_row = rows.iloc[0].dropna().to_dict()
    return {
        **({"age": first_row["age"]} if "age" in first_row else {}),
        "covariates": {name: first_row[name] for name in covariate_names if name in first_row},
        "measurements": rows.loc[rows["time"] <= landmark, ["marker", "time", "value"]].to_dict("records"),
        "undiagnosed_at": landmark,
    }


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(scope="module")
def cohort():
    return api.load_cohort(TABLE, STUDY)


@pytest.fixture(scope="module")
def joint_model(cohort):
    return api.fit_model(cohort)


@pytest.fixture
def client(tmp_path, store):
    with start_application(f"sqlite:///{tmp_path / 'test.db'}", store) as client:
        yield client


@pytest.mark.parametrize("variant", ["joint", "auto", "linear", "linear-constant", "quadratic"])
def test_python_command_and_server_agree(variant, cohort, store, client, tmp_path):
    TABLE.to_csv(tmp_path / "cohort.csv", index=False)
    options = ("--study", STUDY, "--variant", variant, "--name", variant, "--store", store)
    assert run_command("fit", tmp_path / "cohort.csv", *options).exit_code == 0
    fitted, stored = api.fit_model(cohort, variant), api.load_model(store, variant)
    assert fitted.model.unrepeated == ("abeta42",)
    for landmark in (0, 2.2):
        risks = fitted.predict_risk(NEW_PATIENTS, landmark)
        pd.testing.assert_frame_equal(stored.predict_risk(NEW_PATIENTS, landmark), risks, rtol=0, atol=1e-9)
        assert set(risks["subject"]) == set(NEW_PATIENTS["subject"][NEW_PATIENTS["event_time"] > landmark])
        for subject, expected in risks.groupby("subject"):
            request = build_request(NEW_PATIENTS[NEW_PATIENTS["subject"] == subject], landmark, COVARIATES)
            response = client.post("/v1/assessments", json={"model": variant, **request})
            answer = response.raise_for_status().json()
            assert stored.score_request(request)["probability"] == answer["probability"]
            if variant == "joint":
                columns = ["years", "event", "competing"]
                np.testing.assert_allclose(pd.DataFrame(answer["risks"])[columns], expected[columns], 0, 1e-9)
            else:
                assert expected["years"].item() == pytest.approx(3 - landmark)
                assert answer["probability"] == pytest.approx(expected["event"].item(), abs=1e-9)


@pytest.mark.parametrize("suffix", WRITERS)
def test_every_file_format_gives_the_same_risks(suffix, joint_model, tmp_path):
    WRITERS[suffix](TABLE.reset_index(drop=True), tmp_path / f"cohort.{suffix}")
    model = api.fit_model(api.load_cohort(tmp_path / f"cohort.{suffix}", STUDY))
    actual, expected = (fitted.predict_risk(NEW_PATIENTS, 1) for fitted in (model, joint_model))
    pd.testing.assert_frame_equal(actual, expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("study_name", ["pbcseq-joint", "paquid-joint", "liver", "aids"])
def test_public_cohort_goes_from_its_file_to_a_served_model(study_name, store, client, tmp_path):
    name, study = study_name.removesuffix("-joint"), EXAMPLES / f"{study_name}.toml"
    path = write_pbcseq(tmp_path) if name == "pbcseq" else get_sample_path(f"{name}.csv")
    result = run_command("fit", path, "--study", study, "--name", name, "--store", store)
    assert "variant joint" in result.stdout
    fitted, cohort = api.load_model(store, name), api.load_cohort(path, study)
    horizon, rows = fitted.model.horizon, cohort.to_frame().dropna(subset="value")
    expected = fitted.predict_risk(cohort, horizon / 2, horizon / 2).iloc[-1]
    rows = rows[rows["subject"] == expected["subject"]]
    request = build_request(rows, horizon / 2, [covariate.name for covariate in fitted.model.covariates])
    answer = client.post("/v1/assessments", json={"model": name, **request}).raise_for_status().json()
    assert answer["probability"] == pytest.approx(expected["event"], abs=1e-9)


def test_prediction_needs_no_outcome_and_finds_the_models_covariates(joint_model):
    expected = joint_model.predict_risk(api.load_cohort(NEW_PATIENTS, covariates=COVARIATES), 0, [1, 3])
    assert list(expected) == ["subject", "years", "event", "competing"]
    for source in (NEW_PATIENTS.drop(columns=["event_time", "status"]), api.load_cohort(NEW_PATIENTS)):
        pd.testing.assert_frame_equal(joint_model.predict_risk(source, 0, [1, 3]), expected)
    risks = joint_model.predict_risk(NEW_PATIENTS.drop(columns="apoe4"), 0, [1, 3])
    assert "missing for every subject: apoe4" in " ".join(risks.attrs["notes"])
    assert not np.allclose(risks["event"], expected["event"])


def test_results_are_converted_to_the_models_unit(joint_model):
    values = NEW_PATIENTS["value"] / np.where(NEW_PATIENTS["marker"] == "abeta42", 1000, 1)
    table, study = NEW_PATIENTS.assign(value=values), {"markers": {"abeta42": {"unit": "ng/mL"}}}
    pd.testing.assert_frame_equal(
        joint_model.predict_risk(table, study=study), joint_model.predict_risk(NEW_PATIENTS)
    )
    with pytest.raises(api.InputError, match=r"abeta42 at .* must be from 50"):
        joint_model.predict_risk(table)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"horizons": [1, 30]}, "follow-up ends"),
        ({"horizons": [0]}, "positive"),
        ({"horizons": "3"}, "must be numeric"),
        ({"landmark": -1}, "at least 0"),
        ({"landmark": float("nan")}, "at least 0"),
        ({"cohort": [1, 2]}, "expected a DataFrame or a path"),
        ({"cohort": "absent.csv"}, "no such file"),
        ({"cohort": NEW_PATIENTS.assign(age=20)}, "outside the cohort's"),
        ({"cohort": NEW_PATIENTS.assign(sex="F")}, "female, male"),
    ],
)
def test_invalid_prediction_arguments_are_named(joint_model, arguments, message):
    with pytest.raises(api.InputError, match=message):
        joint_model.predict_risk(**{"cohort": NEW_PATIENTS} | arguments)


def test_two_class_model_rejects_another_horizon():
    model = api.load_model(nextmarker.DEMO_STORE, "demo-auto")
    assert model.predict_risk(NEW_PATIENTS, 1, [2])["competing"].isna().all()
    with pytest.raises(api.InputError, match="only by its own horizon"):
        model.predict_risk(NEW_PATIENTS, 1, [1, 2])


def test_store_and_request_errors_are_nextmarker_errors(joint_model, tmp_path):
    with pytest.raises(nextmarker.NotFoundError):
        api.load_model(tmp_path, "absent")
    with pytest.raises(api.InputError, match="name"):
        joint_model.save(tmp_path, "../escape")
    with pytest.raises(nextmarker.InputError) as raised:
        nextmarker.score_request(nextmarker.load_model(nextmarker.DEMO_STORE, "demo-joint"), {"age": -71.5})
    assert raised.value.field == "age"
    assert "71.5" not in str(raised.value)


@pytest.mark.parametrize(
    ("table", "study", "message"),
    [
        (TABLE[TABLE["subject"] < "clinic-0012"], "horizon = 3", "Too few events"),
        (TABLE.assign(apoe4=TABLE["time"] // 2), "horizon = 3", "apoe4"),
        (TABLE.replace({"status": {2: 7}}), "horizon = 3", "status"),
        (TABLE, "horizon = 30", "within the cohort's follow-up"),
        (TABLE, "", "needs a `horizon`"),
        (TABLE.drop(columns=["event_time", "status"]).assign(outcome=1), "horizon = 3", "needs event times"),
    ],
    ids=["few events", "varying covariate", "unknown status", "late horizon", "no horizon", "two classes"],
)
def test_joint_fit_names_the_cause_of_a_rejection(table, study, message, save, tmp_path):
    files = (save("cohort.csv", table.to_csv(index=False)), "--study", save("study.toml", study))
    options = (
        "--variant",
        "joint",
        "--covariates",
        "sex,apoe4",
        "--name",
        "m",
        "--store",
        tmp_path / "store",
    )
    result = run_command("fit", *files, *options)
    assert (result.exit_code, result.stdout, (tmp_path / "store").exists()) == (2, "", False)
    assert message in result.stderr


def test_models_commands_show_a_joint_model(joint_model, tmp_path):
    version = joint_model.save(tmp_path, "clinic")
    assert (
        f"clinic@{version}  prognosis, joint, 150 subjects"
        in run_command("models", "list", "--store", tmp_path).stdout
    )
    card = json.loads(run_command("models", "show", "clinic", "--store", tmp_path).stdout)
    assert [covariate["name"] for covariate in card["covariates"]] == COVARIATES
    assert card["details"]["events"] == (TABLE.drop_duplicates("subject")["status"] == 1).sum()


def test_hazard_ratios_match_a_cox_model():
    subjects = simulate_clinic_table(simulate_patients(800, 0, mortality=True), 0).drop_duplicates("subject")
    design = subjects.assign(sex=subjects["sex"] == "male")[["age", *COVARIATES]]
    design = pd.get_dummies(design, columns=["apoe4"], drop_first=True).astype(float)
    cox = PHReg(subjects["event_time"], design, subjects["status"] == 1).fit()
    table = api.load_model(nextmarker.DEMO_STORE, "demo-joint").coefficients
    log_ratios = np.log(table.loc[table["component"] == "event hazard ratio", ["estimate", "lower", "upper"]])
    expected = np.column_stack([cox.params, cox.conf_int()])
    # The tolerance allows for the ridge penalty.
    assert (abs(log_ratios.to_numpy() - expected) < 0.5 * cox.bse[:, None]).all()


@pytest.mark.parametrize(
    ("kind", "table", "columns"),
    [
        ("differential", simulate_differential_table(6, 1), ["diagnosis", "runner_up", "pcc", "confident"]),
        ("screening", simulate_screening_table(6, 1), ["estimate", "lower", "upper", "probability_positive"]),
    ],
)
def test_tabular_predictions_match_single_requests(kind, table, columns):
    model, table = api.load_model(nextmarker.DEMO_STORE, f"demo-{kind}"), table.iloc[::-1, 1:]
    predictions = model.predict(table)
    assert predictions.index.equals(table.index)
    for index, row in table.iterrows():
        answer = model.score_request({"features": row.dropna().to_dict()})
        assert predictions.loc[index, columns].tolist() == pytest.approx([answer[name] for name in columns])


def test_api_prints_nothing_and_escapes_its_html(capfd):
    hostile = {"title": "<script>", "horizon": 3}
    cohort = api.load_cohort(TABLE, hostile, covariates="sex")
    displays = [cohort, api.fit_model(cohort), api.fit_model(cohort, "linear")]
    displays.append(
        api.fit_differential_model(
            simulate_differential_table(60, 0), "diagnosis", study={"title": "<script>"}
        )
    )
    for display in displays:
        assert "&lt;script&gt;" in display._repr_html_()
        assert "<script>" not in display._repr_html_()
    for model in displays[1:3]:
        assert "median" in model.plot_risk(cohort, 1).svg
        assert len(model.plot_trajectories().figure.axes) == 5
    assert capfd.readouterr() == ("", "")
