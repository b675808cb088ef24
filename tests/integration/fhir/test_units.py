import subprocess
import sys

import pytest

from nextmarker.clinical.common import units
from tests.support.ehr import build_condition, build_observation, build_patient
from tests.support.patient_data import parse_patient_data


@pytest.mark.parametrize(
    ("source_unit", "target_unit", "expected"),
    [
        ("pg.mL-1", "pg/mL", 1),
        ("pg/mL{CSF}", "pg/mL", 1),
        ("ng{Abeta}/mL", "pg/mL", 1000),
        ("ug.L-1", "PG/ML", 1000),
        ("10*-9.g/cm3", "pg/mL", 1000),
        ("ng/L", "pg.mL-1", 1),
        ("cm3", "mm3", 1000),
        ("m[IU]/mL", "[IU]/L", 1),
        ("pmol.L-1", "pg/mL", None),
        ("pg", "pg/mL", None),
        ("Pg.mL-1", "pg/mL", None),
        ("ML", "cm3", None),
        ("[arb'U]/mL", "[IU]/mL", None),
        ("{T-score}", "{z-score}", None),
        ("Cel", "K", None),
        ("10*999999999.g/L", "pg/mL", None),
        ("10*999.g/L", "pg/mL", None),
        ("pg//mL", "pg/mL", None),
    ],
)
def test_conversion_factor(source_unit, target_unit, expected):
    assert units.get_conversion_factor(source_unit, target_unit) == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"valueQuantity": {"value": 0.7, "code": "ng.mL-1", "unit": "ng/mL"}}, [700]),
        ({"valueQuantity": {"value": 700, "code": "pg/mL{CSF}"}}, [700]),
        ({"valueQuantity": None, "valueString": "700 pg.mL-1"}, [700]),
        ({"valueQuantity": {"value": 700, "code": "pmol.L-1", "unit": "pg/mL"}}, []),
    ],
)
def test_ucum_in_an_observation(value, expected):
    patient_data = parse_patient_data(
        [build_patient(), build_condition(), build_observation(marker="abeta42", **value)]
    )
    assert [result.value for result in patient_data.results] == expected


def test_common_units_do_not_import_the_parser():
    script = """
import sys
from nextmarker.clinical.common import units
assert units.get_conversion_factor("ng/mL{CSF}", "pg/mL") == 1000
assert units.get_conversion_factor("pmol/L", "pg/mL") is None
assert not any(map(units.is_concentration, ["{score}", "/30", "points", "nanograms per mL"]))
assert "pint" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
