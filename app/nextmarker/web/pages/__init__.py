"""The clinician's pages."""

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from nextmarker.web.pages.routes import (
    audit,
    identity,
    models,
    monitoring,
    patient,
    record,
    registration,
    sign_in,
    start,
    tabular,
    visits,
    what_if,
)
from nextmarker.web.pages.routing import install_error_pages

MODULES = (
    sign_in,
    registration,
    what_if,
    identity,
    start,
    patient,
    visits,
    record,
    tabular,
    models,
    audit,
    monitoring,
)


def install_routes(app: FastAPI) -> None:
    """Register the page routes, static files and error pages. Requires `app.state.context`."""
    for module in MODULES:
        for router in module.ROUTERS:
            # `include_router` would build each route again, during the first request that reaches it.
            app.router.routes += router.routes
    app.mount("/static", StaticFiles(packages=[(__name__, "static")]))
    install_error_pages(app)
