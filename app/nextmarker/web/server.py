"""Runs the service: one socket, and one or more workers."""

import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
from contextlib import closing, suppress
from functools import partial

import uvicorn
from uvicorn.supervisors import Multiprocess

# The parent process of several workers never builds the application.
lazy from fastapi import FastAPI

from nextmarker.db.migrate import migrate_database
from nextmarker.errors import InputError
from nextmarker.service.admin.startup import prepare_to_serve
from nextmarker.service.core.context import AppContext
from nextmarker.service.ehr.advice import check_mapping
from nextmarker.settings import Settings
from nextmarker.startup_time import pause_garbage_collection
from nextmarker.web import demo
from nextmarker.web.common import process_log
lazy from nextmarker.web.app import create_app

SHUTDOWN_GRACE_SECONDS = 8  # Docker sends SIGKILL 10 seconds after SIGTERM.


class WorkerSupervisor(Multiprocess):
    def keep_subprocess_alive(self) -> None:
        # If the parent keeps `child_conn` open, a ping to a dead worker blocks until its timeout.
        for worker in self.processes:
            worker.child_conn.close()
        super().keep_subprocess_alive()

    def terminate_all(self) -> None:
        # Otherwise the kernel keeps accepting connections that no worker reads.
        for listener in self.sockets:
            listener.close()
        super().terminate_all()


def run_server(settings: Settings) -> None:
    process_log.configure_logging(settings.log_level)
    with _open_listener(settings) as listener:
        settings = settings.model_copy(update={"port": listener.getsockname()[1]})
        with closing(AppContext(settings)) as context:
            migrate_database(context.database)
            prepare_to_serve(context)
            check_mapping(context)
            sign_in_url = (
                demo.create_sign_in_url(context, demo.ensure_demo_clinician(context))
                if settings.demo
                else None
            )
        print(f"Listening on {settings.base_url}, with the API's docs at /docs", flush=True)
        if sign_in_url:
            print(
                f"The demo's models are synthetic. Its key is in {demo.KEY_FILE}.\nSign in: {sign_in_url}",
                flush=True,
            )
        config = uvicorn.Config(
            partial(_create_worker_app, settings),
            factory=True,
            workers=settings.workers,
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=bool(settings.trusted_proxies),
            forwarded_allow_ips=list(map(str, settings.trusted_proxies)),
            timeout_graceful_shutdown=SHUTDOWN_GRACE_SECONDS,
            timeout_worker_healthcheck=30,
        )
        if settings.workers == 1:
            with suppress(KeyboardInterrupt):
                uvicorn.Server(config).run([listener])
        else:
            with tempfile.TemporaryDirectory(prefix="nextmarker-metrics-") as directory:
                os.environ["PROMETHEUS_MULTIPROC_DIR"] = directory
                WorkerSupervisor(config, [listener]).run()


def _open_listener(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise InputError(f"Cannot listen: {error.strerror}. Pass another --host or --port.") from error


def _create_worker_app(settings: Settings) -> FastAPI:
    process_log.configure_logging(settings.log_level)
    # Bounds the event loop's wait for the GIL while another thread computes.
    sys.setswitchinterval(0.001)
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    with pause_garbage_collection():
        return create_app(settings, runs_jobs=True)


def _stop_with_parent() -> None:
    """uvicorn's workers outlive a killed parent, and would keep the port bound."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
