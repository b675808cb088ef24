"""Replays of the answers that release 0.1.0 logged."""

import pytest

from nextmarker.service.assessments.from_request import RELEASE
from nextmarker.service.assessments.replay import find_differences


@pytest.fixture(scope="module")
def replays(clients, expected):
    return [
        clients[source].get(f"/v1/assessments/{answer_id}/replay").raise_for_status().json()
        for source, answers in expected["answers"].items()
        for answer_id in answers
    ]


def is_reproducible(entry):
    """Whether it has none of the inputs whose meaning a later release changed."""
    return (
        entry["answer"].get("rule") != "lookahead"
        and entry["policy"].get("prior") is None
        and entry["request"].get("undiagnosed_at") is None
    )


def test_published_rules_differentials_and_screenings_still_match(replays):
    reproducible = [replay for replay in replays if is_reproducible(replay["logged"])]
    assert (
        len({replay["logged"]["answer"].get("rule") or replay["logged"]["kind"] for replay in reproducible})
        == 7
    )
    assert [
        (replay["logged"]["request"], replay["differences"])
        for replay in reproducible
        if not replay["matches"]
    ] == []


def test_a_replay_that_differs_names_the_release_and_the_fields(replays):
    assert any(
        replay["differences"] for replay in replays if replay["logged"]["answer"].get("rule") == "lookahead"
    )
    for replay in replays:
        assert (replay["release"], replay["note"] is None) == ("0.1.0", replay["matches"])
        for path in replay["differences"]:
            assert replay["note"].startswith("Release 0.1.0 gave this answer.")
            assert path.partition(".")[0] in replay["note"]


def test_an_earlier_releases_answer_is_not_served_as_current(clients, expected):
    path = "/v1/patients/given-baseline/assessment"
    answer_id = clients["local"].get(path).json()["assessment"]["id"]
    assert answer_id != expected["responses"]["local"][path]["assessment"]["id"]
    replay = clients["local"].get(f"/v1/assessments/{answer_id}/replay").json()
    assert (replay["matches"], replay["release"], replay["note"]) == (True, RELEASE, None)


@pytest.mark.parametrize(
    ("logged", "recomputed", "differences"),
    [
        ({"next": {"time": 1.0}}, {"next": {"time": 1.0, "onset_risk": 0.1}, "notices": []}, []),
        ({"next": None}, {"next": {"time": 1.0}}, ["next"]),
        ({"now": 1.0}, {}, ["now"]),
        ({"flags": [{"kind": "bound", "message": "a"}]}, {"flags": [{"kind": "bound", "message": "b"}]}, []),
        ({"flags": [{"kind": "bound"}]}, {"flags": [{"kind": "past-horizon"}]}, ["flags.0.kind"]),
        ({"flags": []}, {"flags": [{"kind": "bound"}]}, ["flags"]),
        (
            {"left_out": [{"index": 0, "reason": "a"}]},
            {"left_out": [{"index": 1, "reason": "b"}]},
            ["left_out.0.index"],
        ),
        ({"scores": {"reason": 0.2}}, {"scores": {"reason": 0.3}}, ["scores.reason"]),
    ],
)
def test_added_fields_and_reworded_messages_are_no_difference(logged, recomputed, differences):
    assert list(find_differences(logged, recomputed)) == differences
