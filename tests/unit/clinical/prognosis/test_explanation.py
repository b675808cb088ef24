import pytest

from benchmarks.studies.explanations import measure_coverage


@pytest.mark.parametrize("variant", ["linear", "quadratic"])
def test_the_interval_covers_the_truth_and_few_ordinary_patients_are_flagged(variant):
    covered, flagged = measure_coverage(variant, subject_count=300, cohort_count=40, patient_count=20)
    assert 0.91 <= covered <= 0.985
    assert flagged <= 0.02
