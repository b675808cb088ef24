"""Synthetic patients, visits and requests for the demo models."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

MODEL = "demo-linear"
BASELINE = datetime.now(UTC).date() - timedelta(400)
REGISTRATION = {"birth_date": "1952-03-01", "baseline_date": str(BASELINE), "model": MODEL}
VALUE_RANGES = {"mmse": (24, 30), "ravlt": (22, 42)}


def generate_results(rng):
    return [{"marker": name, "value": rng.randint(*span)} for name, span in VALUE_RANGES.items()]


def generate_visit(rng, days_after_baseline):
    return {"date": str(BASELINE + timedelta(days_after_baseline)), "measurements": generate_results(rng)}


def generate_request(rng, **fields):
    measurements = [result | {"time": time} for time in (0, 0.5) for result in generate_results(rng)]
    return {"model": MODEL, "age": round(rng.uniform(62, 85), 2), "measurements": measurements, **fields}


def post_visit(client, patient, body, key=None):
    return client.post(f"/v1/patients/{patient}/visits", json=body, headers=key and {"Idempotency-Key": key})


def assert_success(response):
    assert response.is_success, response.text
    return response.json()


def fetch_all_items(client, path, **filters):
    page = assert_success(client.get(path, params={"limit": 1000, **filters}))
    items = page["items"]
    while page["next"]:
        page = assert_success(client.get(page["next"]))
        items += page["items"]
    return items


def run_concurrently(function, items):
    """Call `function` on each item, with one thread per item."""
    items = list(items)
    with ThreadPoolExecutor(len(items)) as threads:
        return list(threads.map(function, items))
