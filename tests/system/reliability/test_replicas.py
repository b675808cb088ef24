"""Two servers share one database and one store."""

import random
from collections import Counter
from contextlib import ExitStack

import pytest

from nextmarker import artifacts
from nextmarker_store.store import BUNDLED, Store
from tests.support import traffic
from tests.support.server import Server
from tests.support.traffic import assert_success, fetch_all_items, post_visit, run_concurrently


@pytest.fixture(scope="module")
def replicas(new_database, tmp_path_factory):
    """They start at the same moment, on an empty database."""
    directory, database = tmp_path_factory.mktemp("replicas"), new_database()
    with ExitStack() as stack:
        servers = [Server(directory, database=database) for _ in range(2)]
        yield run_concurrently(stack.enter_context, servers)


@pytest.fixture(scope="module")
def clients(replicas):
    key = replicas[0].create_key("admin")
    return [replica.create_client(key=key) for replica in replicas]


@pytest.fixture
def patient(clients, request):
    name = request.node.originalname
    statuses = run_concurrently(
        lambda item: item.put(f"/v1/patients/{name}", json=traffic.REGISTRATION), clients * 3
    )
    assert Counter(response.status_code for response in statuses) == {201: 1, 200: 5}
    return name


def list_stored_visits(client, patient):
    """In the order of their commits."""
    return assert_success(client.get(f"/v1/patients/{patient}/revisions"))["visits"]


def test_replicas_that_start_together_report_no_error(replicas):
    assert not [replica.log for replica in replicas if '"level":"error"' in replica.log]


def test_each_assessment_reflects_every_visit_committed_before_it(clients, patient):
    rng = random.Random(0)
    bodies = [traffic.generate_visit(rng, day) for day in range(24)]
    answers = run_concurrently(
        lambda day: assert_success(post_visit(clients[day % 2], patient, bodies[day])), range(len(bodies))
    )

    stored = list_stored_visits(clients[0], patient)
    assert sorted(stored, key=lambda visit: visit["date"]) == [answer["visit"] for answer in answers]
    logged = {item["id"]: item for item in fetch_all_items(clients[1], f"/v1/patients/{patient}/assessments")}
    assert len(logged) == len(bodies)
    answer_to = {answer["visit"]["id"]: answer["assessment"] for answer in answers}
    committed = Counter()
    for visit in stored:
        day = [body["date"] for body in bodies].index(visit["date"])
        committed.update((day, item["marker"], item["value"]) for item in bodies[day]["measurements"])
        entry = logged[answer_to[visit["id"]]["id"]]
        used = entry["request"]["measurements"]
        assert (
            Counter((round(item["time"] * 365.25), item["marker"], item["value"]) for item in used)
            == committed
        )
        assert entry["answer"] == answer_to[visit["id"]]


def test_one_key_sent_to_both_concurrently_stores_one_visit(clients, patient):
    body = traffic.generate_visit(random.Random(0), 0)
    first, *others = run_concurrently(
        lambda client: assert_success(post_visit(client, patient, body, key="once")), clients * 4
    )
    assert others == [first] * 7
    assert list_stored_visits(clients[0], patient) == [first["visit"]]


@pytest.mark.parametrize(
    ("key", "days", "rejection_status"), [("shared", range(6), 422), (None, [0] * 6, 409)]
)
def test_of_conflicting_visits_exactly_one_is_stored(clients, key, days, rejection_status):
    rng, patient = random.Random(0), f"rivals-{rejection_status}"
    assert_success(clients[0].put(f"/v1/patients/{patient}", json=traffic.REGISTRATION))
    sent = [
        (clients[index % 2], patient, traffic.generate_visit(rng, day), key) for index, day in enumerate(days)
    ]
    responses = run_concurrently(lambda arguments: post_visit(*arguments), sent)
    assert Counter(response.status_code for response in responses) == {201: 1, rejection_status: 5}
    assert len(list_stored_visits(clients[1], patient)) == 1


def test_corrections_to_one_visit_do_not_undo_each_other(clients, patient):
    visit = assert_success(post_visit(clients[0], patient, traffic.generate_visit(random.Random(0), 0)))[
        "visit"
    ]

    def amend_visit(index):
        path = f"/v1/patients/{patient}/measurements/{visit['measurements'][index]['id']}"
        for value in range(15, 21):
            assert_success(clients[index].patch(path, json={"value": value, "reason": "Rescored."}))

    run_concurrently(amend_visit, range(2))
    stored = list_stored_visits(clients[0], patient)
    assert len(stored) == 13
    for index in range(2):
        values = [revision["measurements"][index]["value"] for revision in stored]
        assert list(dict.fromkeys(values))[1:] == list(range(15, 21))
        assert values[-1] == 20


def test_an_erasure_among_visits_leaves_nothing_behind(clients, patient):
    def send_visit(day):
        if day == 6:
            return clients[0].delete(f"/v1/patients/{patient}")
        return post_visit(clients[1], patient, traffic.generate_visit(random.Random(day), day))

    statuses = [response.status_code for response in run_concurrently(send_visit, range(12))]
    assert statuses.pop(6) == 204
    assert set(statuses) <= {201, 404}
    assert clients[1].get(f"/v1/patients/{patient}/export").status_code == 404


def test_a_revoked_key_stops_on_every_replica(replicas, clients):
    key = replicas[0].create_key(name="leaver")
    key_clients = [replica.create_client(key=key) for replica in replicas]
    (key_id,) = (
        item["id"] for item in assert_success(clients[0].get("/v1/keys"))["items"] if item["name"] == "leaver"
    )
    assert [key_client.get("/v1/models").status_code for key_client in key_clients] == [200, 200]
    assert_success(clients[0].delete(f"/v1/keys/{key_id}"))
    assert [key_client.get("/v1/models").status_code for key_client in key_clients] == [401, 401]


def test_replicas_agree_on_the_active_version(replicas, clients):
    def get_served_versions(reference):
        body = traffic.generate_request(random.Random(0), model=reference)
        return {
            assert_success(client.post("/v1/assessments", json=body))["model"]["version"]
            for client in clients
        }

    def save_new_version(template):
        version = artifacts.find_artifact(Store(BUNDLED), template).version
        return Store(replicas[0].store).put_document("local", Store(BUNDLED).get_document(template, version))

    first = save_new_version("demo-linear")
    assert get_served_versions("local") == {first}
    second = save_new_version("demo-quadratic")
    assert (get_served_versions("local"), get_served_versions(f"local@{second}")) == ({first}, {second})
    assert_success(clients[0].post("/v1/models/local/activation", json={"version": second}))
    assert get_served_versions("local") == {second}
    assert_success(clients[1].post("/v1/models/local/rollback"))
    assert get_served_versions("local") == {first}
