"""Starts `abreast serve` on a free loopback port, and talks to it."""

import contextlib
import http.client
import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from onnx_models import make_model, node

parse_metrics = pytest.importorskip("prometheus_client.parser").text_string_to_metric_families

PATIENCE = 120  # seconds, after which the server counts as hung


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        def refuse(constant):
            raise AssertionError(f"{constant} is not JSON")

        assert self.headers["Content-Type"] == "application/json"
        return json.loads(self.body.decode(), parse_constant=refuse)

    def assert_error(self, status, cause):
        assert (self.status, cause in self.json()["error"]) == (status, True), self.body

    def data(self):
        """The elements of the only output."""
        assert self.status == 200, self.body
        (output,) = self.json()["outputs"]
        return output["data"]


def row(value, **more):
    """A request for the models that double x."""
    x = {"name": "x", "datatype": "FP32", "shape": [1, 4], "data": [value] * 4}
    return json.dumps({"inputs": [x], **more}).encode()


def scaler(factor, padding=0):
    """y = factor * x, in a file that `padding` makes larger."""
    weights = {
        "factor": np.eye(4, dtype=np.float32) * factor,
        "zeros": np.zeros((4, padding + 1), np.float32),
    }
    nodes = [
        node("MatMul", "x factor", "scaled"),
        node("MatMul", "x zeros", "wide"),
        node("ReduceMax", "wide", "nothing", axes=[1]),
        node("Add", "scaled nothing", "y"),
    ]
    return make_model(nodes, {"x": (np.float32, ["batch", 4])}, {"y": (np.float32, ["batch", 4])}, weights)


def put(path, content):
    """Writes a file as a deployment should, so that no reader sees half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(".draft")
    draft.write_bytes(content.encode() if isinstance(content, str) else content)
    return draft.replace(path)


def head(path, *headers, method="POST"):
    return "\r\n".join([f"{method} {path} HTTP/1.1", "Host: test", *headers, "", ""]).encode()


def post(model, body):
    return head(f"/v2/models/{model}/infer", f"Content-Length: {len(body)}") + body


def receive(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return Reply(response.status, response.headers, response.read())


def is_closed(connection):
    """Waits for the next byte, and tells whether the end came instead."""
    try:
        return connection.recv(1) == b""
    except ConnectionResetError:
        return True


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def server_beside(command):
    program = Path(command.program).with_name("abreast-serve")
    if not program.exists():
        pytest.skip("the server was not built: it needs libmicrohttpd-dev and libjansson-dev")
    return program


class Server:
    """At the end of `with`, it must drain and exit with `status`, and no sanitizer may have spoken."""

    def __init__(self, command, *arguments, rigged=False, status=0, environment=None, token=None, **options):
        line = [command.program, "serve"]
        build = server_beside(command).parents[1]
        if rigged:  # see sabotage/rigged_server.c
            line = [build / "tests" / "abreast_rigged_server", "gated.onnx", "--device", "cpu"]
            if not line[0].exists():
                pytest.skip("needs the command in a CMake build directory, as `make test` has it")
        self.status, self._cleanup = status, contextlib.ExitStack()
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        environment = {"ABREAST_TOKEN": token} if token else environment or {}
        self._log = tempfile.TemporaryFile("a+")  # noqa: SIM115
        self.process = subprocess.Popen(
            [*line, "--port", "0", *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=options.pop("stderr", self._log),
            bufsize=0,
            env={k: v for k, v in os.environ.items() if k != "ABREAST_TOKEN"} | environment,
            **options,
        )

    def __enter__(self):
        ready = re.fullmatch(rb"listening on http://(127\.0\.0\.1):(\d+)\n", self.process.stdout.readline())
        if not ready:
            self.process.kill()
            pytest.fail(self.log())
        self.address = ready[1].decode(), int(ready[2])
        self.url = "{}:{}".format(*self.address)
        return self

    def __exit__(self, *_):
        self._cleanup.close()
        self.process.stdin.close()
        if "draining" not in self.log():
            self.process.send_signal(signal.SIGTERM)
        with self._log, self.process:
            try:
                status = self.process.wait(PATIENCE)
            finally:
                self.process.kill()
            log = self.log()
        assert status == self.status and "Sanitizer" not in log and "runtime error" not in log, log

    def log(self):
        # The server shares the file's position, and writes while this reads.
        descriptor = self._log.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode()

    def events(self, kind):
        lines = [json.loads(line) for line in self.log().split("\n")[:-1] if line.startswith("{")]
        return [line for line in lines if line["event"] == kind]

    def hang_up(self):
        """Sends SIGHUP, and returns the log's line for the reload."""
        before = len(self.events("reload"))
        self.process.send_signal(signal.SIGHUP)
        eventually(lambda: len(self.events("reload")) > before)
        return self.events("reload")[-1]

    def order(self, model, action="load", body=b""):
        return self.request("POST", f"/v2/repository/models/{model}/{action}", body)

    def index(self):
        return self.request("POST", "/v2/repository/index").json()

    def send(self, data=b""):
        """A new connection, on which `data` has been sent."""
        connection = self._cleanup.enter_context(socket.create_connection(self.address, PATIENCE))
        connection.sendall(data)
        return connection

    def request(self, method, path, body=None, headers=None):
        with contextlib.closing(http.client.HTTPConnection(*self.address, timeout=PATIENCE)) as connection:
            connection.request(method, path, body, self.headers | (headers or {}))
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())

    def get(self, path, headers=None):
        return self.request("GET", path, headers=headers)

    def infer(self, model, body, headers=None):
        return self.request("POST", f"/v2/models/{model}/infer", body, headers)

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        return sum(
            sample.value
            for family in parse_metrics(self.get("/metrics").body.decode())
            for sample in family.samples
            if sample.name == f"abreast_{name}" and labels.items() <= sample.labels.items()
        )

    def await_metric(self, name, value, **labels):
        eventually(lambda: self.metric(name, **labels) == value)

    def next_batch(self):
        """Waits for the gated model to begin a batch, and returns its first element."""
        return float(self.process.stdout.readline())

    def hold(self):
        """The connection of a request that keeps the gated model busy, until a byte is written to `gate`."""
        connection = self.send(post("gated", row(0.5)))
        assert self.next_batch() == 0.5
        return connection

    @property
    def gate(self):
        return self.process.stdin
