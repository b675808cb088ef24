"""A real `nextmarker serve` process on a free loopback port."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import httpx

from nextmarker.service.auth.api_keys import create_key
from nextmarker.service.core.context import AppContext
from nextmarker.service.core.principal import CLI_PRINCIPAL
from nextmarker.settings import Settings
from tests.support.database import find_free_port


class Server:
    """Use it in a `with`. It runs in `directory`, where its log, its store and any SQLite file are kept.

    `config` is the text of a TOML config. After `stop` or `kill`, `start` serves on the same port again.
    """

    def __init__(self, directory, *options, demo=True, database=None, config=None, env=None, port=None):
        self.directory, self.port = Path(directory), port or find_free_port()
        self.directory.mkdir(parents=True, exist_ok=True)
        self.url = f"http://127.0.0.1:{self.port}"
        self.database = database or f"sqlite:///{self.directory.resolve()}/nextmarker.db"
        self.store = self.directory / "model_store/models"
        self.options = ["--port", str(self.port), "--database", self.database, *map(str, options)]
        self.options += ["--demo"] * demo
        if config is not None:
            (self.directory / "config.toml").write_text(config)
            self.options += ["--config", "config.toml"]
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("NEXTMARKER_")}
        self.env |= env or {}
        self._log_file = self.directory / f"server-{self.port}.log"
        self._clients = []

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        for client in self._clients:
            client.close()
        self.stop()

    def start(self, wait=True):
        with self._log_file.open("ab") as log:
            command = [sys.executable, "-m", "nextmarker", "serve", *self.options]
            self.process = subprocess.Popen(
                command, cwd=self.directory, env=self.env, stdout=log, stderr=log, start_new_session=True
            )
        return self.wait_until_ready() if wait else self

    def wait_until_ready(self):
        deadline = time.monotonic() + 120
        with httpx.Client(trust_env=False, verify=False) as client:
            while self.process.poll() is None and time.monotonic() < deadline:
                with suppress(httpx.TransportError):
                    if client.get(f"{self.url}/readyz").is_success:
                        return self
                time.sleep(0.02)
        self.kill()
        raise AssertionError(f"The server did not start:\n{self.log}")

    def stop(self):
        self.process.terminate()
        try:
            self.process.wait(30)
        except subprocess.TimeoutExpired:
            self.kill()
            raise

    def kill(self):
        """SIGKILL, to the workers too."""
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    @property
    def log(self):
        """All that it has printed, on either stream."""
        return self._log_file.read_text()

    @property
    def demo_key(self):
        return (self.directory / "demo.key").read_text().strip()

    @property
    def sign_in_url(self):
        return re.findall(r"^Sign in: (\S+)$", self.log, re.MULTILINE)[-1]

    def create_key(self, role="clinician", source="local", name=None):
        with closing(AppContext(Settings(database=self.database))) as context:
            return create_key(context, CLI_PRINCIPAL, name or role, role, source)

    def create_client(self, role="clinician", source="local", key=None):
        """A client with `key`, or with a new key of that role. With `role=None` it has none."""
        headers = {"Authorization": f"Bearer {key or self.create_key(role, source)}"} if role else {}
        self._clients.append(
            httpx.Client(base_url=self.url, headers=headers, timeout=60, trust_env=False, verify=False)
        )
        return self._clients[-1]
