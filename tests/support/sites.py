"""A simulated cohort as the records of a site, with staggered entry and follow-up that ends today."""

import datetime as dt
from types import SimpleNamespace

import numpy as np

from nextmarker.clinical.prognosis.marker_drift import compute_marker_drift
from nextmarker.clinical.prognosis.request import SitePolicy
from nextmarker.clinical.prognosis.site_performance import compute_site_performance
from nextmarker.clinical.prognosis.timeline import add_years
from nextmarker.service.admin.monitoring import prepare_patients
from nextmarker.service.records.cohort import infer_detection
from nextmarker.service.records.input_schemas import Outcome
from nextmarker.service.records.output_schemas import RecordedResult, Visit

TODAY = dt.date(2021, 3, 1)
COVARIATE_NAMES = ("sex", "education", "apoe4")


def build_records(cohort, seed, entry_years=6.0, mmse_shift=0):
    """`cohort` is plain, with `onset` or with `event_time` and `status`. Every visit is a confirmation."""
    rng, rows_by_subject, records = np.random.default_rng(seed), {}, []
    for row in cohort.to_dict("records"):
        rows_by_subject.setdefault(row["subject"], []).append(row)
    for subject, rows in rows_by_subject.items():
        first, baseline = rows[0], add_years(TODAY, -entry_years * rng.random())
        status = first["status"] if "status" in first else first["outcome"]
        end_date = add_years(baseline, first.get("event_time") or first["onset"]) if status else dt.date.max
        kind = None if end_date > TODAY else "dementia" if status == 1 else "death"
        results_by_date = {}
        for row in rows:
            if (date := add_years(baseline, row["time"])) <= TODAY and date < end_date:
                value = max(row["value"] + mmse_shift, 0) if row["marker"] == "mmse" else row["value"]
                result = RecordedResult(marker=row["marker"], value=float(value), id="")
                results_by_date.setdefault(date, []).append(result)
        patient = SimpleNamespace(
            id=subject,
            model="simulated",
            birth_date=add_years(baseline, -first["age"]),
            baseline_date=baseline,
            covariates={name: first[name] for name in COVARIATE_NAMES if name in first},
            outcome=kind and Outcome(kind=kind, date=str(end_date)),
            death_date=end_date if kind == "death" else None,
        )
        visits = [
            Visit("", date, results, date, False, None, "", None) for date, results in results_by_date.items()
        ]
        records.append((patient, visits))
    return records


def monitor_records(model, records, policy=None):
    """The `markers` and the `performance` that the monitoring endpoint reports."""
    patients, _ = prepare_patients(model, policy or SitePolicy(), records, TODAY, infer_detection(records))
    markers = compute_marker_drift(model, [patient.data for patient in patients])
    return markers, compute_site_performance(model, patients)
