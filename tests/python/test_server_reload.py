"""Reloading, by SIGHUP and through the repository's routes."""

import http.client
import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from served import PATIENCE, Reply, Server, eventually, head, put, receive, row, scaler

triton = pytest.importorskip("tritonclient.http")


@pytest.fixture
def models(tmp_path):
    put(tmp_path / "models/a/1/model.onnx", scaler(2))
    return tmp_path / "models"


@pytest.fixture
def serve(command, models):
    return lambda *arguments: Server(command, models, "--device", "cpu", *arguments, token="s3cret")


def factor(server, model="a"):
    return server.infer(model, row(1)).data()[0]


def order(model, action):
    return head(
        f"/v2/repository/models/{model}/{action}", "Content-Length: 0", "Authorization: Bearer s3cret"
    )


def test_sighup_reloads_a_file_and_a_broken_one_changes_nothing(command, tmp_path):
    path = put(tmp_path / "a.onnx", scaler(2))
    with Server(command, path, "--device", "cpu") as server:
        put(path, scaler(3))
        assert factor(server) == 2
        assert server.hang_up()["failures"] == 0 and factor(server) == 3
        for damage in (lambda: put(path, scaler(4)[:-20]), path.unlink):
            damage()
            assert server.hang_up()["failures"] == 1 and factor(server) == 3
            cause = server.events("load")[-1]["error"]
            assert server.index() == [{"name": "a", "version": "1", "state": "READY", "reason": cause}]
        assert "No such file" in cause
        put(path, scaler(5))
        server.hang_up()
        assert factor(server) == 5 and "reason" not in server.index()[0]
        assert (server.metric("requests_total"), server.metric("loads_total", outcome="failed")) == (5, 2)


def test_sighup_follows_a_repository(serve, models):
    with serve() as server:
        put(models / "a/2/model.onnx", scaler(3))
        put(models / "b/1/model.onnx", scaler(4))
        assert server.index()[1] == {"name": "b"}
        server.hang_up()
        assert (factor(server), factor(server, "b")) == (3, 4)
        server.infer("a/versions/1", row(1)).assert_error(404, "its latest is 2")

        away = models.rename(models.with_name("away"))
        assert "cannot read" in server.hang_up()["error"] and factor(server, "b") == 4
        assert [line["state"] for line in server.index()] == ["READY"] * 2
        away.rename(models)
        shutil.rmtree(models / "a/2")
        shutil.rmtree(models / "a/1")
        shutil.rmtree(models / "b")
        server.hang_up()
        assert factor(server) == 3 and server.infer("b", row(1)).status == 404
        assert [line["model"] for line in server.events("unload")] == ["b"]


def test_tritons_client_lists_loads_and_unloads(serve, models):
    with serve("--allow-loading") as server, triton.InferenceServerClient(server.url) as client:
        token = {"headers": server.headers}
        put(models / "b/7/model.onnx", scaler(3))
        ready = {"name": "a", "version": "1", "state": "READY"}
        assert client.get_model_repository_index(**token) == [ready, {"name": "b"}]
        client.load_model("b", **token)
        assert client.is_model_ready("b", "7", **token) and factor(server, "b") == 3

        client.unload_model("b", unload_dependents=True, **token)
        server.hang_up()
        server.infer("b", row(1)).assert_error(404, "is not loaded")
        server.await_metric("model_versions", 0, model="b")
        unloaded = {"name": "b", "state": "UNAVAILABLE", "reason": "unloaded"}
        assert client.get_model_repository_index(**token) == [ready, unloaded]
        assert server.request("POST", "/v2/repository/index", b'{"ready": true}').json() == [ready]

        put(models / "a/1/model.onnx", b"no model")
        with pytest.raises(triton.InferenceServerException, match=r"\[400\].*a/1/model.onnx"):
            client.load_model("a", **token)
        client.load_model("b", **token)
        assert (factor(server), factor(server, "b")) == (2, 3)


def test_a_model_that_comes_later_has_its_options_and_may_be_kept_out(serve, models):
    with serve("--allow-loading", "--for", "b", "--max-request-memory", 1) as server:
        assert "none of the models so far" in server.log()
        for name in "bc":
            put(models / name / "1/model.onnx", scaler(3))
        assert server.order("c", "unload").status == 200
        server.hang_up()
        assert [server.infer(name, row(1)).status for name in "abc"] == [200, 413, 404]


def test_orders_that_wait_together_share_a_load_but_keep_their_order(command, models):
    """The rigged server's load of slow.onnx waits for a byte of standard input."""
    slow = put(models.parent / "slow.onnx", scaler(1))
    with Server(command, models, slow, "--allow-loading", rigged=True, token="s3cret") as server:
        waiting = [server.send(order("slow", "load"))]
        assert server.next_batch() == 0
        for action in ["load"] * 5 + ["unload"] + ["load"] * 5:
            waiting.append(server.send(order("a", action)))
            server.await_metric("http_connections", len(waiting) + 1)
            for _ in range(32):  # a round of every loop, so that the order has been read
                server.get("/v2")
        server.gate.close()
        assert {receive(connection).status for connection in waiting} == {200} and factor(server) == 2
        eventually(lambda: len(server.events("load")) == 6)
        assert server.metric("loads_total") == 6 and len(server.events("unload")) == 1


def test_changes_are_off_unless_asked_for(serve):
    with serve() as server:
        for action in ("load", "unload"):
            server.order("a", action).assert_error(403, "--allow-loading")
        assert factor(server) == 2


def test_changes_need_the_token_and_take_no_path(serve, models):
    outside = put(models.parent / "outside/1/model.onnx", scaler(3))
    put(models / ".hidden/1/model.onnx", scaler(3))
    with serve("--allow-loading") as server:
        absolute = str(outside.parents[1]).replace("/", "%2F")
        for name in ("..%2Foutside", "a%2F..%2F..%2Foutside", absolute, "..", ".", "", ".hidden", "a%00"):
            server.order(name).assert_error(404, "there is no model")
        for key in (b"config", b"file:1/model.onnx"):
            server.order("a", body=b'{"parameters": {"%s": ""}}' % key).assert_error(400, "is refused")
        server.order("a", body=b"[]").assert_error(400, "must be an object")
        server.get("/v2/repository/models/a/unload").assert_error(405, "takes POST")
        for route in ("index", "models/a/load", "models/a/unload"):
            assert receive(server.send(head(f"/v2/repository/{route}", "Content-Length: 0"))).status == 401
        assert factor(server) == 2 and len(server.events("load")) == 1


def test_a_request_keeps_the_model_that_it_began_with(serve, models):
    with serve("--allow-loading") as server:
        lines = f"Content-Length: {len(row(1))}", "Authorization: Bearer s3cret", "Expect: 100-continue"
        begun = server.send(head("/v2/models/a/infer", *lines))
        assert b" 100 " in begun.recv(100)
        put(models / "a/1/model.onnx", scaler(3))
        assert server.order("a").status == 200 and factor(server) == 3
        assert server.order("a", "unload").status == 200
        assert server.index()[0]["state"] == "UNLOADING"
        begun.sendall(row(1))
        assert receive(begun).data() == [2] * 4
        server.await_metric("model_versions", 0)


def test_a_model_that_does_not_fit_beside_the_old_one_leaves_it_serving(serve, models):
    with serve("--allow-loading", "--memory-limit", "4M") as server:
        put(models / "a/1/model.onnx", scaler(3, padding=1 << 19))
        server.order("a").assert_error(503, "memory")
        assert factor(server) == 2


def test_a_file_that_is_cut_short_while_it_loads_is_refused(command, tmp_path):
    """Reading a mapping past its file's end raises SIGBUS."""
    path = put(tmp_path / "shrinking.onnx", scaler(2))
    with Server(command, f"a={path}", rigged=True) as server:
        put(path, scaler(3, padding=1 << 20))
        assert server.hang_up()["failures"] == 1 and factor(server) == 2
        assert "changed while it was read" in server.events("load")[-1]["error"]


def test_100_reloads_under_64_connections_lose_no_request(serve, models):
    """Each reply is that of a model which served between its request and itself."""
    path, stop = models / "a/1/model.onnx", threading.Event()
    oldest = newest = 2

    def pester(server):
        connection, count = http.client.HTTPConnection(*server.address, timeout=PATIENCE), 0
        while not stop.is_set() or count == 0:
            least = oldest
            connection.request("POST", "/v2/models/a/infer", row(1), server.headers)
            response = connection.getresponse()
            (value,) = set(Reply(response.status, response.headers, response.read()).data())
            assert least <= value <= newest
            count += 1
            stop.wait(0.01)  # or the clients leave the main thread no turn
        connection.close()
        return count

    with serve("--allow-loading") as server, ThreadPoolExecutor(64) as pool:
        clients = [pool.submit(pester, server) for _ in range(64)]
        try:
            eventually(lambda: server.metric("http_connections") > 64)
            for number in range(100):
                is_broken = number % 10 == 5
                newest += not is_broken
                put(path, scaler(newest, padding=1000)[: -number if is_broken else None])
                failed = server.hang_up()["failures"] if number % 4 == 1 else server.order("a").status == 400
                assert failed == is_broken
                oldest = newest
        finally:
            stop.set()
        sent = sum(client.result() for client in clients)
        server.await_metric("model_versions", 1)
        assert (server.metric("requests_total"), server.metric("request_failures_total")) == (sent, 0)
        assert factor(server) == 92


def test_a_burst_of_signals_and_orders_ends_with_the_drain(serve):
    with serve("--allow-loading") as server:
        waiting = [server.send(order("a", "load")) for _ in range(20)]
        for connection in waiting[10:]:
            connection.close()
        for _ in range(50):
            os.kill(server.process.pid, signal.SIGHUP)
        server.process.send_signal(signal.SIGTERM)
        assert {receive(connection).status for connection in waiting[:10]} <= {200, 503}
        eventually(lambda: server.events("drain"))
