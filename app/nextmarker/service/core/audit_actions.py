"""The name and the plain-language description of each audit action."""

ACTION_DESCRIPTIONS = frozendict(
    {
        "read-current-assessment": "Opened the patient",
        "read-patient": "Read the patient's details",
        "list-visits": "Read the visits",
        "read-revisions": "Read the record's history",
        "list-assessments": "Read earlier answers",
        "read-assessment": "Read an answer",
        "replay-assessment": "Recomputed an answer",
        "list-feedback": "Read responses to advice",
        "list-patients": "Listed or searched patients",
        "read-worklist": "Opened the worklist",
        "patient-view": "Opened the patient in the EHR",
        "fhir-prognosis": "Requested a prognosis from the EHR",
        "sync-ehr": "Updated the patient from the EHR",
        "assess": "Requested an answer",
        "what-if": "Tried a what-if",
        "register-patient": "Registered the patient",
        "import-patient": "Imported the patient",
        "import-patients": "Sent patients to import",
        "check-import": "Checked an import without storing it",
        "correct-patient": "Corrected the patient's details",
        "record-visit": "Recorded a visit",
        "amend-visit": "Corrected a visit",
        "retract-visit": "Withdrew a visit",
        "amend-measurement": "Corrected a result",
        "retract-measurement": "Withdrew a result",
        "set-tests": "Changed the state of a test",
        "record-feedback": "Responded to advice",
        "record-outcome": "Recorded the outcome",
        "save-without-change": "Saved without a change",
        "find-duplicates": "Checked for duplicates",
        "add-identifier": "Added an identifier",
        "remove-identifier": "Removed an identifier",
        "merge-patients": "Merged two records",
        "unmerge-patients": "Undid a merge",
        "list-merges": "Read the merges",
        "export-patient": "Exported the patient's data",
        "erase-patient": "Erased the patient",
        "export-cohort": "Exported the cohort",
        "list-models": "Read the model cards",
        "preview-activation": "Previewed an activation",
        "activate-model": "Activated a model",
        "roll-back-model": "Rolled a model back",
        "reassess-patients": "Reassessed a model's patients",
        "read-reassessment": "Read a reassessment's progress",
        "change-silent-mode": "Changed silent mode",
        "read-monitoring": "Read a model's monitoring",
        "read-metrics": "Read the server's metrics",
        "read-audit": "Read the audit log",
        "export-audit": "Exported the audit log",
        "sign-in": "Signed in",
        "sign-out": "Signed out",
        "create-sign-in-link": "Created a sign-in link",
        "create-key": "Created a key",
        "list-keys": "Listed the keys",
        "expire-key": "Set a key's expiry",
        "revoke-key": "Revoked a key",
        "discover": "Listed the EHR services",
        "add-demo-patients": "Added the demo's patients",
    }
)
# A request that is rejected before its use case runs has only its route's name.
ROUTE_NAMES_BY_ACTION = frozendict(
    {
        "read-current-assessment": (
            "show-patient",
            "show-summary",
            "show-record",
            "show-visit",
            "show-what-if",
            "show-handout",
        ),
        "read-worklist": ("show-start",),
        "read-assessment": ("show-differential", "show-screening"),
        "patient-view": ("view-patient",),
        "fhir-prognosis": ("give-prognosis",),
        "assess": ("diagnose", "screen", "differential", "screening"),
        "what-if": ("try-what-if",),
        "register-patient": ("register", "show-registration"),
        "correct-patient": ("correct-details",),
        "amend-visit": ("correct-visit",),
        "set-tests": ("set-test-state",),
        "record-feedback": ("respond-to-advice", "take-feedback"),
        "list-models": ("read-model", "show-models", "show-model"),
        "read-monitoring": ("show-monitoring",),
        "read-audit": ("show-audit",),
        "export-audit": ("download-audit",),
        "sign-in": (
            "show-sign-in",
            "follow-link",
            "begin-launch",
            "finish-launch",
            "start-single-sign-on",
            "finish-single-sign-on",
        ),
    }
)
_ACTION_BY_ROUTE_NAME = {name: action for action, names in ROUTE_NAMES_BY_ACTION.items() for name in names}
READ_PREFIXES = ("read-", "list-", "find-")


def normalize_action(name: str) -> str:
    """Map a route's name to the action of its use case."""
    return _ACTION_BY_ROUTE_NAME.get(name, name)


def describe_action(name: str) -> str:
    return ACTION_DESCRIPTIONS.get(normalize_action(name)) or name.replace("-", " ").capitalize()


def list_stored_names(action: str) -> list[str]:
    """All names of `action` in the log. Release 0.1.0 stored route names, and the log is append-only."""
    action = normalize_action(action)
    return [action, *ROUTE_NAMES_BY_ACTION.get(action, ())]
