"""The composition root: builds the FastAPI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware
from fastapi_offline import FastAPIOffline

from nextmarker.service.admin.background import BackgroundRunner
from nextmarker.service.core.context import AppContext
from nextmarker.settings import Settings
from nextmarker.web import api, ehr, pages, single_sign_on
from nextmarker.web.common import problems
from nextmarker.web.common.middleware import RequestMiddleware
from nextmarker.web.common.rate_limit import RateLimiter

UNAUTHENTICATED_REQUESTS_PER_SECOND = 50
DESCRIPTION = """The evidence so far, a decision, and the next test worth doing.

Press **Authorize** and paste a key. The examples run against `nextmarker serve --demo`, whose key is in
`demo.key`. Errors are RFC 9457 problem documents, and unknown fields are errors."""


def create_app(settings: Settings, *, runs_jobs: bool = False) -> FastAPI:
    """Requires a migrated database. With `runs_jobs`, background jobs run while the application does."""
    context = AppContext(settings)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        context.scrubber.trigger_scrub()  # An earlier process may have stopped with a scrub pending.
        runner = BackgroundRunner(context)
        if runs_jobs:
            runner.start()
        yield
        if runs_jobs:
            runner.stop()
        context.close()

    app = FastAPIOffline(
        title="nextmarker",
        version=version("nextmarker"),
        description=DESCRIPTION,
        redoc_url=None,
        # Behind a proxy that ends TLS, the redirect would have a client send its body again over plain HTTP.
        redirect_slashes=False,
        lifespan=lifespan,
        swagger_ui_parameters={"validatorUrl": None},
        # FastAPI would send paths and exceptions, with patients' ids, to any collector in the environment.
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
    )
    app.state.context = context
    app.state.rate_limit = RateLimiter(settings.requests_per_second)
    app.state.unauthenticated_limiter = RateLimiter(UNAUTHENTICATED_REQUESTS_PER_SECOND)
    problems.install_error_handlers(app)
    api.install_routes(app)
    pages.install_routes(app)
    single_sign_on.install_routes(app)
    ehr.install_routes(app)
    app.add_middleware(RequestMiddleware, settings=settings)
    origins = [*settings.cors_origins, *settings.ehr.origins]
    if origins:  # Outermost, so that errors carry its headers too.
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["*"],
            allow_headers=["Authorization", "Content-Type", "Idempotency-Key", "If-Match"],
            expose_headers=[
                "ETag",
                "Retry-After",
                "Nextmarker-Subjects",
                "Nextmarker-Left-Out",
                "Nextmarker-Reassessing",
            ],
        )
    return app
