"""Short ways to write a patient's record in tests."""

from datetime import date, timedelta


def format_days_ago(days):
    return str(date.today() - timedelta(days))  # noqa: DTZ011


def build_visit(ago, **values):
    results = [{"marker": marker, "value": value} for marker, value in values.items()]
    return {"date": format_days_ago(ago), "measurements": results}


def parse_response(response, status=200):
    assert response.status_code == status, response.text
    return response.json()


def get_rejected_field(response, status=422):
    """The first field that a problem document names, if any."""
    problem = parse_response(response, status)
    assert response.headers["content-type"] == "application/problem+json"
    assert problem["status"] == status
    return problem["errors"][0]["field"] if "errors" in problem else None


BIRTH_DATE = format_days_ago(27_000)
ASSESSMENT_REQUEST = {
    "model": "demo-linear",
    "age": 74.2,
    "measurements": [{"marker": "mmse", "time": 0, "value": 26}],
}
