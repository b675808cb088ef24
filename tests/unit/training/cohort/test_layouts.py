"""Tables as REDCap, SPSS, Stata, SAS, R and spreadsheets export them."""

import pandas as pd
import pytest

from nextmarker.errors import InputError
from nextmarker_training.cohort.load import read_cohort
from nextmarker_training.cohort.plain import build_plain_table
from nextmarker_training.io.table import read_table
from nextmarker_training.screening.ranking import rank_table
from nextmarker_training.study.tabular import TableStudy
from nextmarker_training.tabular.reading import read_labelled, read_measured
from tests.support.models import load_bundled_model

DATES = 'markers.moca = {}\n[export]\ntime_scale = "date"\nbirth_date = "born"\n'
ROW_READERS = {
    "differential": lambda path: read_labelled(path, "group", (), TableStudy()),
    "screening": lambda path: read_measured(path, "suvr", (), TableStudy()),
    "rank": lambda path: rank_table(path, load_bundled_model("demo-screening")),
}


def list_results(cohort):
    return build_plain_table(cohort)[["marker", "time", "value"]].round(2).to_numpy().tolist()


def format_people(**first_row):
    """Sixty people, with `first_row` in place of the first one's cells."""
    rows = [{"id": n, "group": "ab"[n % 2], "suvr": 1 + n % 7 / 10, "age": 60 + n % 20} for n in range(1, 61)]
    rows[0] |= first_row
    return "id,group,suvr,age\n" + "".join(",".join(map(str, row.values())) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("born", "first", "second", "setting"),
    [
        ("-3652", "18263", "19724", "date_origin = 1960"),
        ("-7305", "14610", "16071", "date_origin = 1970-01-01"),
        ("1950-01-01", "38717", "40178", "date_origin = 1904"),
        ("18264", "40179", "41640", ""),
        ("01JAN1950:00:00:00.000", "01jan2010 08:15:00", "01JAN2014:23:59", ""),
    ],
)
def test_day_numbers_and_datetimes(load, born, first, second, setting):
    cohort = load(
        f"subject,outcome,born,time,moca\na,0,{born},{first},25\na,0,{born},{second},22", DATES + setting
    )
    assert cohort.ages[0] == pytest.approx(60)
    assert list_results(cohort) == [["moca", 0, 25], ["moca", 4, 22]]


@pytest.mark.parametrize(
    ("born", "time"), [("1950-01-01", "18263"), ("-3652", "2010-01-01"), ("1950", "40179")]
)
def test_day_numbers_with_no_evident_origin_are_rejected(load, born, time):
    with pytest.raises(InputError, match="date_origin"):
        load(f"subject,outcome,born,time,moca\na,0,{born},{time},25", DATES)


def test_dates_split_over_columns(load):
    study = (
        DATES + 'dates.time = {year = "y", month = "m", day = "d"}\ndates.born = {year = "by", month = "bm"}'
    )
    header = "subject,outcome,by,bm,y,m,d,moca\na,0,1950,3,2010,3,15,25\n"
    cohort = load(header + "a,0,1950,3,2014.0,Mar,15,22", study)
    assert cohort.ages[0] == pytest.approx(60)
    assert list_results(cohort) == [["moca", 0, 25], ["moca", 4, 22]]
    for cells, message in (("2014,2,30", "is not a date"), ("14,2,3", "four-digit"), ("2014,,3", "no time")):
        with pytest.raises(InputError, match=f"row 3.*{message}"):
            load(f"{header}a,0,1950,3,{cells},22", study)


@pytest.mark.parametrize(
    ("export", "times"),
    [('time = "delay"\ntime_scale = "days"', [0, 1.25]), ('time = "age"\ntime_scale = "age"', [0, 2])],
)
def test_age_at_each_visit(load, export, times):
    table = "subject,outcome,delay,age,moca\na,0,457,89,22\na,0,0,87,25\nb,1,0,70,20"
    cohort = load(table, f"markers.moca = {{}}\n[export]\n{export}")
    assert cohort.ages.tolist() == [87, 70]
    assert cohort.tests.times[:2].round(2).tolist() == times


def test_ages_that_do_not_advance_with_time_are_rejected(load):
    with pytest.raises(InputError, match="only one value"):
        load("subject,outcome,time,age,moca\na,0,0,67,25\na,0,1,76,22", "markers.moca = {}\n[export]")


def test_start_stop_rows(load):
    study = 'horizon = 3\nmarkers.moca = {}\n[export]\ntime = "t0"\nevent = {time = "t1", status = "event"}'
    header = "subject,age,t0,t1,event,moca\n"
    cohort = load(
        header + "a,60,2,2.5,1,20\na,60,0,2,0,25\nb,61,0,1,0,28\nb,61,1,5,1,27\nc,62,0,1,0,29", study
    )
    assert (cohort.subjects.tolist(), cohort.outcomes.tolist()) == (["a", "b"], [1, 0])
    assert cohort.onsets[0] == 2.5
    with pytest.raises(InputError, match="only one value"):
        load(header + "a,60,0,4,0,25\na,60,1,5,0,20", study)


def test_a_repeating_instrument_takes_the_date_of_its_event(load):
    study = "markers.nfl = {}\n" + DATES
    table = (
        "subject,Event Name,Repeat Instrument,born,outcome,time,moca,nfl\n"
        "a,Year 4,Blood,,,,,30\na,Entry,,1950-01-01,0,2010-01-01,25,\na,Year 4,,,,2014-01-01,22,\n"
    )
    assert list_results(load(table, study)) == [["moca", 0, 25], ["nfl", 4, 30], ["moca", 4, 22]]
    with pytest.raises(InputError, match=r"row 5.*no time"):
        load(table + "a,Year 5,Blood,,,,,31", study)


@pytest.mark.parametrize("file", ["", 'file = "cohort.csv"\n'])
def test_a_table_joined_to_itself(load, file):
    study = f'markers.moca = {{}}\nmarkers.nfl = {{}}\n[[export.join]]\n{file}time = "drawn"\n'
    table = "subject,age,outcome,time,moca,drawn,nfl\na,60,0,0,25,,\na,,,,,0.5,30\n"
    assert list_results(load(table, study)) == [["moca", 0, 25], ["nfl", 0.5, 30]]
    table += "a,,,1,24,1.5,35"
    with pytest.raises(InputError, match=r"row 4.*second time"):
        load(table, study)
    assert list_results(load(table, study + 'markers = ["nfl"]'))[2:] == [["moca", 1, 24], ["nfl", 1.5, 35]]


@pytest.mark.parametrize("main_columns", ["", 'marker = "test"\nvalue = "result"\n'])
def test_a_long_instrument_joined_to_its_own_table(load, main_columns):
    study = (
        f"markers.moca = {{}}\nmarkers.nfl = {{}}\n[export]\n{main_columns}"
        '[[export.join]]\ntime = "drawn"\nmarker = "test"\nvalue = "result"'
    )
    cohort = load("subject,age,outcome,time,moca,drawn,test,result\na,60,0,0,25,0.5,nfl,30", study)
    assert (list_results(cohort), cohort.notes) == ([["moca", 0, 25], ["nfl", 0.5, 30]], ())


@pytest.mark.parametrize("code", [888, 97, -1, -4.4, 999.9])
def test_an_undeclared_code_needs_a_decision(load, code):
    table = "subject,outcome,age,time,moca\n" + "".join(f"{n},0,70,0,{n}\n" for n in range(15, 30))
    table += f"x,0,70,0,{code}"
    with pytest.raises(InputError, match=r"row 17.*`missing`.*`minimum`"):
        load(table, "[export]\n[markers.moca]")
    assert code not in load(table, f"[export]\n[markers.moca]\nmissing = [{code}]").values
    assert code in load(table, "[export]\n[markers.moca]\nminimum = -10\nmaximum = 1000").values


@pytest.mark.parametrize("subject", ["9,87654E+15", "4.0e+09", "#REF!", "#NULL!"])
def test_an_id_that_a_spreadsheet_destroyed_is_rejected(load, subject):
    with pytest.raises(InputError, match="row 3, column 'subject'"):
        load(f"subject;outcome;age;time;marker;value\n1e+05;0;70;0;m;1\n{subject};0;70;0;m;2")


@pytest.mark.parametrize("reader", ROW_READERS)
@pytest.mark.parametrize(
    ("cells", "message"), [({"id": "3.14159E+12"}, "scientific notation"), ({"age": 999}, "`missing`")]
)
def test_readers_of_people_reject_rounded_ids_and_codes(save, reader, cells, message):
    with pytest.raises(InputError, match=f"row 2.*{message}"):
        ROW_READERS[reader](save("t.csv", format_people(**cells)))


@pytest.mark.parametrize("missing", ["#NULL!", ".b", ".Z"])
def test_missing_values_of_spss_stata_and_sas(save, missing):
    path = save("t.csv", format_people(group=missing, suvr=missing, age=missing))
    assert len(ROW_READERS["differential"](path).outcome) == len(ROW_READERS["screening"](path).outcome) == 59
    missing_counts = ROW_READERS["rank"](path)[0].sort_index()["features_missing"]
    assert missing_counts[0] == missing_counts[1] + 1


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([f"({n / 10})" if n % 3 else n / 10 for n in range(20)], "minus sign before it"),
        ([f"{n / 10}-" if n % 3 else n / 10 for n in range(20)], "minus sign before it"),
        ([f"{25 + n % 4}/30" for n in range(20)], "out of a total"),
        (["male."] + ["male", "female"] * 9 + ["male"], "row 1.*may be the label 'male'"),
    ],
)
def test_misformatted_feature_is_rejected_and_never_dropped_or_pooled(cells, message):
    frame = pd.DataFrame({"group": ["a", "b"] * 10, "age": [60, 65, 70, 75] * 5, "x": cells})
    with pytest.raises(InputError, match=message):
        ROW_READERS["differential"](frame)


def test_day_numbers_are_not_a_feature_but_genotypes_are():
    columns = {"seen": [44000 + 37 * (n % 12) for n in range(20)], "apoe": ["3/3", "3/4"] * 10}
    dataset = ROW_READERS["differential"](pd.DataFrame({"group": ["a"] * 10 + ["b"] * 10} | columns))
    assert [feature.name for feature in dataset.features] == ["apoe"]


def test_headers_written_as_words_match_the_expected_names():
    frame = pd.DataFrame({"age": [70], "cfi_partner": [9]})
    expected = ROW_READERS["rank"](frame)[0]["estimate"].tolist()
    assert (
        ROW_READERS["rank"](frame.rename(columns={"cfi_partner": "CFI Partner"}))[0]["estimate"].tolist()
        == expected
    )
    row = {
        "Subject": "a",
        "Event Time": 2,
        "Status": 1,
        "Last Confirmed": 1,
        "Time": 0,
        "Marker": "m",
        "Value": 1,
    }
    assert read_cohort(pd.DataFrame([row]))[0].onsets.tolist() == [1.5]


def test_a_failed_formula_is_no_class(save):
    with pytest.raises(InputError, match=r"row 2.*error value"):
        ROW_READERS["differential"](save("t.csv", format_people(group="#VALUE!")))


def test_form_statuses_are_no_features_but_a_repeated_feature_is_rejected(save):
    rows = "".join(f"{'ab'[n % 2]},{['Complete', 'Unverified'][n % 2]},{n % 7},Complete\n" for n in range(20))
    dataset = ROW_READERS["differential"](save("t.csv", "group,Complete?,score,Complete?\n" + rows))
    assert [feature.name for feature in dataset.features] == ["score"]
    with pytest.raises(InputError, match="2 columns named 'score'"):
        ROW_READERS["differential"](save("t.csv", "group,Complete?,score,score\n" + rows))


@pytest.mark.parametrize(
    ("text", "first_row"),
    [
        ('"a" "b"\n"Ann" 1 2.5\n"Bo" 3 NA\n', 2),
        ("a\tb\n1\t1\t2.5\n4\t3\tNA\n", 2),
        ("a,b\nyears,pg/mL\n1,2.5\n3,\n", 3),
        ("a,b\nAge,Tau\nyears,pg/mL\n1,2.5\n3,\n", 4),
    ],
)
def test_row_names_and_extra_header_rows(save, text, first_row):
    table = read_table(save("t.txt", text), ["a", "b"])
    assert table.get_column("a").parse_numbers().tolist() == [1, 3]
    assert (table.get_column("b").get_cell(0), table.rows[0], len(table.notes)) == ("2.5", first_row, 1)


def test_a_decimal_comma_is_not_taken_for_row_names(save):
    with pytest.raises(InputError, match="another number of cells"):
        read_table(save("t.csv", "id,score\n1,2,5\n2,3,5\n"))
