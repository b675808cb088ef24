"""The GET URL that belongs to a request, for reloading a form's response and for returning after sign-in."""

from urllib.parse import parse_qsl, urlencode, urlsplit

from fastapi import Request

# For each POST-only path under /patients/{id}, the suffix of the page that has its form.
PAGE_SUFFIX_BY_ACTION = frozendict(
    dict.fromkeys(("visits", "response"), "")
    | dict.fromkeys(("tests", "details", "outcome", "identifiers", "merge", "unmerge"), "/record")
)


def get_page_url(request: Request) -> str:
    """The local URL of the page that a GET requests, or that a POST's form was submitted from."""
    path, query = request.scope["raw_path"].decode("latin-1"), request.url.query
    if request.method == "POST":
        referrer = request.headers.get("referer", "")
        origins = str(request.base_url), f"{request.app.state.context.settings.base_url}/"
        if referrer.startswith(origins):
            _, _, path, query, _ = urlsplit(referrer)
        else:
            path, query = find_form_page(path) or path, ""
    path = "/" + path.lstrip("/\\")  # A browser reads //host and /\host as another origin.
    return f"{path}?{urlencode(parse_qsl(query))}" if query else path


def find_form_page(action_path: str) -> str | None:
    """The path of the page whose form posts to `action_path`, if that path accepts no GET."""
    match action_path.split("/"):
        case ["", "patients", patient_id, action] if action in PAGE_SUFFIX_BY_ACTION:
            return f"/patients/{patient_id}{PAGE_SUFFIX_BY_ACTION[action]}"
        case ["", "sign-out"]:
            return "/"
    return None
