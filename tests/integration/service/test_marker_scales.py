"""Results that were stored without a unit are never read on another scale."""

from unittest.mock import patch

import pytest

from nextmarker.artifacts import save_artifact
from nextmarker_training import fit_model, load_cohort
from nextmarker_training.demo.cohort import simulate_demo_cohort


def fit_version(service, scale=1.0, **abeta42_fields):
    table = simulate_demo_cohort(150, 0)
    table.loc[table["marker"] == "abeta42", "value"] *= scale
    cohort = load_cohort(table, study={"horizon": 3, "markers": {"abeta42": abeta42_fields}})
    return save_artifact(service.store, service.source, fit_model(cohort, variant="linear").model)


def post_activation(service, version):
    with patch("nextmarker.service.admin.models.wait_for_replicas"):
        return service.api.post(f"/v1/models/{service.source}/activation", json={"version": version})


@pytest.mark.parametrize(
    ("entry_fields", "scale", "later_fields", "expected_status"),
    [
        ({}, 0.001, {"unit": "ng/mL"}, 409),
        ({}, 0.001, {}, 409),
        ({}, 1, {"unit": "pg/mL", "assay": "Elecsys"}, 200),
        ({"unit": "pg/mL"}, 3, {"unit": "pg/mL", "assay": "Elecsys"}, 409),
        ({"unit": "pg/mL"}, 0.001, {"unit": "ng/mL"}, 200),
    ],
)
def test_activation_rejects_another_scale_that_it_cannot_convert(
    service, entry_fields, scale, later_fields, expected_status
):
    fit_version(service, **entry_fields)
    service.register_patient(model=service.source).add_visit(0, abeta42=150)
    response = post_activation(service, fit_version(service, scale, **later_fields))
    assert response.status_code == expected_status
    assert expected_status == 200 or "abeta42" in response.json()["detail"]
    service.run_reassessments()


def test_activation_compares_with_every_earlier_version(service):
    fit_version(service)
    service.register_patient(model=service.source).add_visit(0, abeta42=150)
    service.activate_model(fit_version(service, unit="pg/mL"))
    assert post_activation(service, fit_version(service, 0.001, unit="ng/mL")).status_code == 409
