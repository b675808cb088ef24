import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextmarker.clinical.common.markers import Marker
from nextmarker.clinical.prognosis.request import Result
from nextmarker.web.pages.forms import Form
from nextmarker.web.pages.presenters.charts import Axis
from nextmarker.web.pages.presenters.result_fields import ResultField

NUMBERS = st.floats(-1e15, 1e15)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" 26 ", (26, None)),
        ("26,5", (26.5, None)),
        (",5", (0.5, None)),
        ("0,125", (0.125, None)),
        ("1200,125", (1200.125, None)),
        ("−1,2", (-1.2, None)),
        ("> 1700", (1700, ">")),
        ("≤200", (200, "<=")),
        ("–0.7", (-0.7, None)),
        ("27/30", (27, None)),
    ],
)
def test_numbers_as_people_type_them(text, expected):
    form = Form({"x": text})
    assert (form.read_result("x", 30)[:2], form.errors) == (expected, {})


@pytest.mark.parametrize("text", ["1,200", "26/28", "2 6", "nan", "inf", "1e999", "1_0", ">", "2\x006"])
def test_what_is_not_plainly_a_number_is_rejected(text):
    form = Form({"x": text})
    assert form.read_result("x", 30) is None
    assert list(form.errors) == ["x"]


@given(NUMBERS, st.sampled_from([None, "<", "<=", ">=", ">"]))
def test_a_result_left_alone_in_a_correction_is_unchanged(value, comparator):
    recorded = Result(marker="x", value=value, unit="ng/mL", assay="Any", comparator=comparator)
    field = ResultField(Marker(name="x", unit="pg/mL"), recorded)
    assert field.read_result(Form({field.name: field.text})) == recorded


@given(st.lists(NUMBERS, min_size=1, max_size=5))
def test_an_axis_holds_its_values_and_a_few_ticks(values):
    axis = Axis.from_values(values)
    assert all(0 <= axis.scale_x(value) <= 100 for value in [*values, *axis.ticks])
    assert 2 <= len(axis.ticks) <= 6
