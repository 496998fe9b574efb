"""The server's log."""

import datetime
import http.client
import json
import os

import pytest

from served import PATIENCE, Server, eventually, head, put, receive, row, scaler


@pytest.fixture
def serve(command, tmp_path):
    path = put(tmp_path / "a.onnx", scaler(2))
    return lambda *arguments, **options: Server(command, path, "--device", "cpu", *arguments, **options)


def logged_requests(server, count):
    eventually(lambda: len(server.events("request")) >= count)
    return server.events("request")


def test_failures_and_loads_have_lines_and_successes_none(serve, tmp_path):
    with serve() as server:
        assert server.infer("a", row(1)).status == 200
        cause = server.infer("a", row("one", id="first")).json()["error"]
        server.send(head("/v2/models/a/infer", "Content-Length: 9") + b"{").close()
        refused, cut = logged_requests(server, 2)
        (load,) = server.events("load")
    written = datetime.datetime.strptime(refused.pop("time"), "%Y-%m-%dT%H:%M:%S.%f%z")
    assert abs(datetime.datetime.now(datetime.timezone.utc) - written).total_seconds() < PATIENCE
    assert 0 <= refused.pop("seconds") < PATIENCE
    assert refused == {
        "event": "request",
        "status": 400,
        "client": "127.0.0.1",
        "method": "POST",
        "path": "/v2/models/a/infer",
        "model": "a",
        "version": "1",
        "id": "first",
        "error": cause,
    }
    assert (cut["status"], "id" in cut) == (499, False)
    wanted = {"model": "a", "versions": ["1"], "device": "cpu", "path": str(tmp_path / "a.onnx")}
    assert load.items() >= wanted.items()


def test_every_request_has_one_if_asked_and_none_shows_the_token(serve):
    with serve("--log-requests", token="s3cret") as server:
        server.infer("a", row(1))
        server.get("/v2?token=s3cret", {"Authorization": "Bearer s3cret2"})
        assert [line["status"] for line in logged_requests(server, 2)] == [200, 401]
        assert "s3cret" not in server.log()


def test_a_clients_text_stays_text(serve):
    text = '"}\n{"event":"load"}\r\x1b[2J\x9b\u2028\u202e%n\\'
    with serve() as server:
        server.infer("a", row(1, id=text, outputs=[{"name": text}]))
        server.infer("a", row(1, id="é" * 5000, inputs=1))
        receive(server.send(b"G\x1bT /\xff\x1b" + b"x" * 9000 + b" HTTP/1.0\r\n\r\n"))
        odd, long, raw = logged_requests(server, 3)
        assert odd["id"] == text and text in odd["error"]
        assert long["id"].startswith("é" * 63) and len(json.dumps(long)) < 1000
        assert raw["method"] == "G\x1bT" and raw["path"].startswith("/\\xff\x1bxx")
        assert server.log().isascii() and server.log().replace("\n", "").isprintable()
        assert len(server.events("load")) == 1


def test_a_log_that_nobody_reads_holds_up_nothing(serve):
    reading, writing = os.pipe()
    with open(reading, "rb") as pipe, serve(stderr=writing) as server:
        os.close(writing)
        connection, sent = http.client.HTTPConnection(*server.address, timeout=PATIENCE), 0
        while not server.metric("log_dropped_lines_total"):
            for _ in range(100):
                connection.putrequest("GET", "/v2/" + "\\" * 300)
                connection.endheaders()
                assert b"there is no route" in connection.getresponse().read()
            sent += 100
        assert server.infer("a", row(1)).data() == [2] * 4
        dropped, events = server.metric("log_dropped_lines_total"), []
        while not events or events[-1]["event"] != "dropped":
            line = pipe.readline()
            events += [json.loads(line)] if line.startswith(b"{") else []
        assert events[-1]["lines"] == dropped == sent - sum(event["event"] == "request" for event in events)
        connection.close()
