"""The REST API."""

from fastapi import FastAPI

from nextmarker.web.api import (
    administration,
    assessments,
    audit,
    health,
    identity,
    imports,
    patients,
    rollout,
    tabular,
    visits,
)
from nextmarker.web.api.routing import extend_openapi_document
from nextmarker.web.api.schema_titles import use_unique_titles

# Routes are matched in order, so the most frequently requested come first.
MODULES = (assessments, health, visits, patients, identity, tabular, administration, audit, rollout, imports)


def install_routes(app: FastAPI) -> None:
    for module in MODULES:
        for router in module.ROUTERS:
            # `include_router` would build each route again, during the first request that reaches it.
            app.router.routes += router.routes
    extend_openapi_document(app)
    use_unique_titles(app)
