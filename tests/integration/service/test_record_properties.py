"""Random histories of a record, against a model of its facts that the test keeps by itself."""

import html
import random
import re
from dataclasses import dataclass, field
from datetime import date

import pytest

from tests.support.in_process import BIRTH_DATE, get_date
from tests.support.models import load_bundled_model
from tests.support.records import parse_response

STEP_COUNT = 45
VALUE_RANGES = {"mmse": (24, 29), "ravlt": (28, 42), "spare_ad": (-1, 1), "abeta42": (700, 1300)}
TITLES = {marker.name: marker.title for marker in load_bundled_model().markers}
ADVICE_FIELDS = ("model", "probability", "prior")
PLANNING_FIELDS = ("decision", "basis", "next", "plan")


@dataclass
class VisitFacts:
    day: int
    is_confirmed: bool
    results: dict = field(default_factory=dict)
    """By marker: the value, and the model version that was active when the result was entered."""


class History:
    """Each `do_` method makes one random write, and notes its facts if the service must accept it."""

    def __init__(self, service, seed):
        self.service, self.rng = service, random.Random(seed)
        self.versions = service.save_versions(**[{"assay": "Lumipulse"}, {"unit": "ng/L"}][seed % 2])
        self.version, self.visits, self.outcome, self.assessments = self.versions[0], {}, None, []
        self.patient = service.register_patient(model=service.source)

    def draw_results(self):
        markers = self.rng.sample(sorted(VALUE_RANGES), self.rng.randint(1, 2))
        return {marker: (self.rng.randint(*VALUE_RANGES[marker]), self.version) for marker in markers}

    def draw_day(self):
        return self.service.day - self.rng.choice([0, 0, 3, 40, 200])

    def expect_conflict(self, visits, outcome):
        keys = [(visit.day, marker) for visit in visits for marker in visit.results]
        kind, day = outcome or (None, 0)
        later = [visit for visit in visits if visit.day > day]
        return len(keys) > len(set(keys)) or any(
            kind == "death" or (kind == "dementia" and visit.is_confirmed) for visit in later
        )

    def do_add_visit(self):
        visit = VisitFacts(self.draw_day(), self.rng.random() < 0.3, self.draw_results())
        values = {marker: value for marker, (value, _) in visit.results.items()}
        response = self.patient.post_visit(visit.day, visit.is_confirmed, **values)
        if self.expect_conflict([*self.visits.values(), visit], self.outcome):
            parse_response(response, 409)
        else:
            self.visits["/visits/" + parse_response(response, 201)["visit"]["id"]] = visit

    def do_correct_visit(self):
        if not self.visits:
            return
        path, old = self.rng.choice(list(self.visits.items()))
        visit = VisitFacts(self.rng.choice([old.day, self.draw_day()]), old.is_confirmed)
        visit.results = self.draw_results() | old.results
        response = self.patient.correct_patient(
            path,
            date=get_date(visit.day),
            undiagnosed_at=get_date(visit.day) if visit.is_confirmed else None,
            measurements=[{"marker": marker, "value": value} for marker, (value, _) in visit.results.items()],
        )
        is_conflict = self.expect_conflict(list((self.visits | {path: visit}).values()), self.outcome)
        parse_response(response, 409 if is_conflict else 200)
        self.visits[path] = old if is_conflict else visit

    def do_retract_visit(self):
        if len(self.visits) > 1:
            path = self.rng.choice(list(self.visits))
            parse_response(self.patient.retract_visit(path))
            del self.visits[path]

    def do_set_test_state(self):
        patient = self.patient.read_resource()
        if open_markers := patient["pending"] + patient["declined"]:
            parse_response(
                self.patient.send_request("PUT", f"/tests/{self.rng.choice(open_markers)}", state="cancelled")
            )
        else:
            marker = self.rng.choice(sorted(VALUE_RANGES))
            assert parse_response(self.patient.send_request("PUT", f"/tests/{marker}", state="ordered"))[
                "patient"
            ]["pending"] == [marker]

    def do_respond(self):
        if self.assessments:
            assessment = self.rng.choice(self.assessments[-3:])
            parse_response(
                self.patient.send_feedback(assessment, self.rng.choice(["accepted", "declined"])), 201
            )

    def do_set_outcome(self):
        outcome = None if self.outcome else (self.rng.choice(["death", "dementia"]), self.draw_day())
        response = self.patient.correct_patient(
            outcome=outcome and {"kind": outcome[0], "date": get_date(outcome[1])}
        )
        is_conflict = self.expect_conflict(list(self.visits.values()), outcome)
        parse_response(response, 409 if is_conflict else 200)
        self.outcome = self.outcome if is_conflict else outcome

    def do_activate(self):
        self.version = self.rng.choice(self.versions)
        self.service.activate_model(self.version)
        self.patient.assess_record()

    def do_advance_clock(self):
        self.service.set_day(self.service.day + self.rng.choice([1, 20, 100, 200]))
        self.patient.assess_record()

    def apply_random_step(self):
        weights = {
            self.do_add_visit: 4,
            self.do_correct_visit: 3,
            self.do_retract_visit: 3,
            self.do_set_test_state: 3,
            self.do_respond: 2,
            self.do_set_outcome: 8 if self.outcome else 1,
            self.do_activate: 1,
            self.do_advance_clock: 3,
        }
        self.rng.choices(list(weights), list(weights.values()))[0]()

    def enter_final_facts(self, patient_id):
        """A second patient with the same facts, entered today in a random order and with no correction."""
        name = self.service.source
        copy = self.service.register_patient(patient_id, model=name)
        entries = [
            (version, visit.day, visit.is_confirmed, {marker: value})
            for visit in self.visits.values()
            for marker, (value, version) in visit.results.items()
        ]
        self.rng.shuffle(entries)
        for version, day, is_confirmed, values in entries:
            parse_response(copy.send_request("PUT", birth_date=BIRTH_DATE, model=f"{name}@{version}"))
            copy.add_visit(day, is_confirmed, **values)
        parse_response(copy.send_request("PUT", birth_date=BIRTH_DATE, model=name))
        patient = self.patient.read_resource()
        parse_response(
            copy.send_request("PUT", "/tests", pending=patient["pending"], declined=patient["declined"])
        )
        if self.outcome:
            parse_response(
                copy.send_request("PUT", "/outcome", kind=self.outcome[0], date=get_date(self.outcome[1]))
            )
        return copy


def check_views_agree(history):
    """The worklist is read first: opening the record must not be what brings it up to date."""
    service = history.service
    entry = service.read_worklist().get("p")
    current, patient = history.patient.read_resource("/assessment"), history.patient.read_resource()
    assessment, follow_up = current["assessment"], current["follow_up"]
    assert entry == (follow_up and tuple(follow_up.values()))
    markers = {
        state: [test["marker"] for test in current["tests"] if test["state"] == state]
        for state in ("advised", "ordered", "declined")
    }
    assert (markers["ordered"], markers["declined"]) == (patient["pending"], patient["declined"])
    assert markers["advised"] == ([entry[1]] if entry and entry[0] == "test" else [])
    assert patient["baseline_date"] == min(
        (get_date(visit.day) for visit in history.visits.values()), default=None
    )
    page = html.unescape(service.pages.get("/patients/p").raise_for_status().text)
    assert service.read_worklist().get("p") == entry
    if assessment is None:
        assert entry is None if history.outcome else "horizon" in current["reason"]
        return

    history.assessments.append(assessment)
    headline = re.search(r'class="headline">(.*?)</', page)[1]
    if patient["pending"] and assessment["basis"] != "confirmed":
        assert entry[0] == "review"
        assert all(TITLES[marker] in headline for marker in patient["pending"])
    elif test := assessment["next"]:
        assert test["marker"] not in patient["declined"]
        assert entry[:2] == ("test", test["marker"])
        due_date = date.fromisoformat(entry[2])
        when = "now" if entry[2] <= get_date(service.day) else f"{due_date.day} {due_date:%B %Y}"
        assert f"Next: {TITLES[test['marker']]}, {when}" in headline
    else:
        assert entry == (
            ("review", None, assessment["review_date"]) if assessment.get("review_date") else None
        )
        assert "Next:" not in headline


def check_facts_determine_advice(history, patient_id):
    expected, actual = history.enter_final_facts(patient_id).assess_record(), history.patient.assess_record()
    assert (actual is None) == (expected is None)
    if actual is None:
        return
    assert [actual[name] for name in ADVICE_FIELDS] == [expected[name] for name in ADVICE_FIELDS]
    # A test that was advised and then missed is a dated fact that a copy made today cannot have.
    if actual["now"] == expected["now"]:
        assert [actual[name] for name in PLANNING_FIELDS] == [expected[name] for name in PLANNING_FIELDS]
    else:
        assert history.patient.read_states()[actual["next"]["marker"]][1] < get_date(history.service.day)


@pytest.mark.parametrize("seed", range(2))
def test_the_same_facts_give_the_same_advice_in_every_view(service, seed):
    history = History(service, seed)
    service.sign_in()
    history.do_add_visit()
    for step in range(1, STEP_COUNT + 1):
        history.apply_random_step()
        check_views_agree(history)
        if step % 15 == 0:
            check_facts_determine_advice(history, f"copy{step}")
    assert len(history.assessments) > STEP_COUNT / 3
