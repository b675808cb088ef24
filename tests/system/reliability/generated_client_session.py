"""Calls the API through the generated package `api_client`, and prints the item count of each list."""

import json
import sys
from datetime import UTC, date, datetime

from api_client import AuthenticatedClient
from api_client.api.administration import list_keys, read_audit
from api_client.api.assessments import record_feedback
from api_client.api.models import list_models
from api_client.api.patients import (
    list_assessments,
    list_feedback,
    list_patients,
    read_worklist,
    register_patient,
)
from api_client.api.visits import list_visits, record_visit
from api_client.models import FeedbackEntry, FeedbackEntryResponse, Registration, Result, VisitEntry

url, key = sys.argv[1:]
client = AuthenticatedClient(url, key, raise_on_unexpected_status=True, httpx_args={"trust_env": False})
register_patient.sync(
    "p1", client=client, body=Registration(birth_date=date(1952, 3, 1), model="demo-linear")
)
entry = VisitEntry(date=datetime.now(UTC).date(), measurements=[Result(marker="mmse", value=26)])
assessment = record_visit.sync("p1", client=client, body=entry).assessment
listings = {"read_worklist": read_worklist.sync(client=client, due_by=date(2999, 1, 1))}
record_feedback.sync(
    assessment.id, client=client, body=FeedbackEntry(response=FeedbackEntryResponse.ACCEPTED)
)
for operation in (list_patients, list_models, list_keys, read_audit):
    listings[operation.__name__.rpartition(".")[2]] = operation.sync(client=client)
for operation in (list_visits, list_assessments, list_feedback):
    listings[operation.__name__.rpartition(".")[2]] = operation.sync("p1", client=client)
print(json.dumps({name: len(listing.items) for name, listing in listings.items()}))
