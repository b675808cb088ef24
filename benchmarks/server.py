"""Load on a real server: wrk with requests that differ, and a bare FastAPI echo to compare with."""

import json
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import psutil
from fastapi import FastAPI, Response

from tests.support.database import find_free_port

CONNECTIONS = 32
# Each line of the file is a path, a tab and a body. They are sent round-robin.
SCRIPT = """
local requests, sent = {}, 0
function init(args)
  local headers = {["Content-Type"] = "application/json", ["Authorization"] = "Bearer " .. args[2]}
  for line in io.lines(args[1]) do
    local path, body = line:match("^(.-)\\t(.*)$")
    requests[#requests + 1] = wrk.format("POST", path, headers, body)
  end
end
function request()
  sent = sent + 1
  return requests[(sent - 1) % #requests + 1]
end
function done(summary)
  local e = summary.errors
  print(summary.requests, summary.duration, e.connect + e.read + e.write + e.status + e.timeout)
end
"""

echo_app = FastAPI()


@echo_app.post("/{path:path}")
async def handle_echo(body: dict[str, Any]) -> Response:
    return Response(json.dumps(body), media_type="application/json")


@dataclass(frozen=True)
class LoadResult:
    requests: int
    per_second: float
    cpu_ms: float
    """The server's processor time for each request, which a busy machine disturbs less than the rate."""


@contextmanager
def run_echo_server() -> Iterator[tuple[str, int]]:
    """Yield the URL and the process id."""
    port = find_free_port()
    options = ["--port", str(port), "--no-access-log", "--log-level", "warning"]
    with subprocess.Popen([sys.executable, "-m", "uvicorn", f"{__name__}:echo_app", *options]) as process:
        try:
            url = f"http://127.0.0.1:{port}"
            while process.poll() is None:
                with suppress(httpx.TransportError):
                    httpx.post(url, json={}, trust_env=False)
                    break
                time.sleep(0.1)
            yield url, process.pid
        finally:
            process.terminate()


def run_wrk(
    url: str, pid: int, key: str, requests: Iterable[tuple[str, object]], seconds: int, directory: Path
) -> LoadResult:
    """POST the bodies to their paths. Any failed request fails the benchmark."""
    script, requests_file = directory / "post.lua", directory / "requests.txt"
    script.write_text(SCRIPT)
    requests_file.write_text("".join(f"{path}\t{json.dumps(body)}\n" for path, body in requests))
    server = psutil.Process(pid)
    options = ["-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "--timeout", "30s", "-s", str(script)]
    cpu_before = sum(server.cpu_times()[:2])
    report = subprocess.check_output(["wrk", *options, url, "--", str(requests_file), key], text=True)
    cpu_seconds = sum(server.cpu_times()[:2]) - cpu_before
    request_count, microseconds, failure_count = map(float, report.splitlines()[-1].split())
    if failure_count:
        raise RuntimeError(f"{failure_count:.0f} requests failed:\n{report}")
    return LoadResult(
        int(request_count), request_count / microseconds * 1e6, cpu_seconds / request_count * 1000
    )


def get_peak_megabytes(pid: int) -> float:
    """Peak resident memory of the running process `pid`. Linux only."""
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) / 1024
