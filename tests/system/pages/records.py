"""Patients for the pages' tests, made through the API."""

import datetime as dt
import html
import re
from urllib.parse import quote


def format_days_ago(days):
    return str(dt.datetime.now().astimezone().date() - dt.timedelta(days))


TODAY = format_days_ago(0)
UNCERTAIN = [(725, {"mmse": 27, "ravlt": 34})]


def format_day(date):
    """An ISO date as the pages write it."""
    day = dt.date.fromisoformat(date)
    return f"{day.day} {day:%b %Y}"


def add_patient(api, patient_id="p", visits=(), model="demo-linear", **fields):
    """`visits` holds pairs of days ago and results. By default the two-year grid is about to end."""
    path = f"/patients/{quote(patient_id, safe='')}"
    entry = {
        "birth_date": format_days_ago(76 * 365),
        "model": model,
        "baseline_date": format_days_ago(725),
    } | fields
    api.put(f"/v1{path}", json=entry).raise_for_status()
    for days, values in visits:
        results = [{"marker": marker, "value": value} for marker, value in values.items()]
        api.post(
            f"/v1{path}/visits", json={"date": format_days_ago(days), "measurements": results}
        ).raise_for_status()
    return path


def get_visit_path(api, path):
    """The page of the patient's latest visit."""
    return f"{path}/visits/{api.get(f'/v1{path}/visits').json()['items'][-1]['id']}"


def list_stored_results(api, path):
    visits = api.get(f"/v1{path}/visits").json()["items"]
    return [
        (result["marker"], result["comparator"], result["value"])
        for visit in visits
        for result in visit["measurements"]
    ]


def extract_text(response):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


def extract_field_errors(response):
    """The error beside each field, by the field's name."""
    names = dict(re.findall(r'id="([^"]*)" name="([^"]*)" aria-invalid', response.text))
    return {
        names[id]: html.unescape(text)
        for id, text in re.findall(r'id="([^"]*)-error">([^<]*)', response.text)
    }
