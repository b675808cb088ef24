"""Stopping a server with SIGTERM or SIGKILL."""

import json
import random
import socket
import time
from contextlib import closing
from http.client import HTTPConnection

import psutil
import pytest

from tests.support import traffic
from tests.support.server import Server
from tests.support.traffic import assert_success


def wait_until_refused(port):
    deadline = time.monotonic() + 6
    while time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)):
                return
        time.sleep(0.05)
    raise AssertionError("The port still takes connections.")


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_takes_no_new_request_and_finishes_the_one_under_way(tmp_path, workers):
    body = json.dumps(traffic.generate_visit(random.Random(0), 0)).encode()
    with (
        Server(tmp_path, "--workers", workers) as server,
        closing(HTTPConnection("127.0.0.1", server.port, timeout=30)) as pending_connection,
    ):
        client = server.create_client(key=server.demo_key)
        assert_success(client.put("/v1/patients/p", json=traffic.REGISTRATION))
        headers = {"Content-Type": "application/json", "Content-Length": len(body), "Expect": "100-continue"}
        pending_connection.request("POST", "/v1/patients/p/visits", headers={**client.headers, **headers})
        assert pending_connection.sock.recv(100).startswith(
            b"HTTP/1.1 100"
        )  # The server is now waiting for the body.

        server.process.terminate()
        wait_until_refused(server.port)
        pending_connection.send(body)
        response = pending_connection.getresponse()
        assert response.status == 201
        visit = json.load(response)["visit"]
        server.process.wait(30)

        assert '"level":"error"' not in server.log
        server.start()
        assert assert_success(client.get("/v1/patients/p/visits"))["items"] == [visit]


def test_workers_are_replaced_and_do_not_outlive_their_parent(tmp_path):
    with Server(tmp_path, "--workers", 2) as server:
        parent = psutil.Process(server.process.pid)
        for child in parent.children():
            if "--multiprocessing-fork" in child.cmdline():
                child.kill()
        server.wait_until_ready()

        children = parent.children()
        parent.kill()
        _, alive = psutil.wait_procs(children, 20)
        orphans = [child for child in alive if child.status() != psutil.STATUS_ZOMBIE]
        for orphan in orphans:
            orphan.kill()
        assert not orphans
