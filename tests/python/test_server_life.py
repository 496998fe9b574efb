"""The server from start to finish: limits, overload, clients that leave, a lost device and the drain."""

import contextlib
import http.client
import json
import math
import os
import random
import re
import resource
import select
import shutil
import signal
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from onnx_models import ENDLESS, doubler, embedding, endless_loop, make_model, node, normal
from served import PATIENCE, Server, eventually, head, is_closed, post, receive, row, server_beside

INFER = "/v2/models/double/infer"
RAW = "Inference-Header-Content-Length: 0"
STOPPED = "stopped before all requests had ended"
LIVE = head("/v2/health/live", method="GET")


@pytest.fixture
def path(saved):
    return saved(doubler(), "double.onnx")


@pytest.fixture
def serve(command, path):
    return lambda *arguments, **options: Server(command, path, "--device", "cpu", *arguments, **options)


def raw(size):
    """The head of a request whose body is `size` bytes of x."""
    return head(INFER, RAW, f"Content-Length: {size}")


def endless_request():
    count = {"name": "count", "datatype": "INT64", "shape": [], "data": [int(ENDLESS["count"])]}
    return json.dumps({"inputs": [count, *json.loads(row(1))["inputs"]]}).encode()


def reset(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()


def test_without_a_server_the_command_says_what_to_install(command, path, tmp_path):
    alone = shutil.copy(command.program, tmp_path)
    assert "libmicrohttpd-dev and libjansson-dev" in command("serve", path, program=alone, status=1).stderr
    assert "--max-body" in command("serve", "--help", program=alone).stdout
    assert re.search(
        r"^server +unavailable .*libmicrohttpd-dev", command("doctor", program=alone).stdout, re.M
    )


def test_without_its_libraries_only_the_server_fails(command, path, tmp_path):
    server_beside(command)
    for library in ("libmicrohttpd.so.12", "libjansson.so.4"):
        (tmp_path / library).touch()
    np.save(tmp_path / "x.npy", normal(1, 4))
    options = {"env": os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}}
    assert "install libmicrohttpd12 and libjansson4" in command("serve", path, status=1, **options).stderr
    assert re.search(r"^server +unavailable .*libmicrohttpd12", command("doctor", **options).stdout, re.M)
    assert re.search(r"^server +ok ", command("doctor").stdout, re.M)
    assert "y: float32 1x4" in command("run", path, "--input", f"x={tmp_path / 'x.npy'}", **options).stdout


def test_a_failure_to_start_names_its_cause(command, path, saved):
    server_beside(command)

    def complaint(*arguments, status=1):
        return command("serve", "--device", "cpu", "--port", 0, *arguments, status=status).stderr

    assert "no model was given" in complaint(status=2)
    assert "--port takes a number from 0 to 65535" in complaint(path, "--port", 65536, status=2)
    assert "--max-body takes a size" in complaint(path, "--max-body", "1T", status=2)
    assert "cannot serve absent.onnx" in complaint(path, "absent.onnx")
    assert "two models would be named 'double'" in complaint(path, saved(doubler(), "double.bin"))
    assert "input of none of the models" in complaint(path, saved(doubler()), "--pad", "z=0")
    assert "--for names 'other', which is none" in complaint(path, "--for", "other", "--tf32")
    assert "--for names 'double' twice" in complaint(path, *["--for", "double"] * 2, status=2)
    assert "must come before --for" in complaint(path, "--for", "double", "--max-body", 9, status=2)
    assert "--allow-loading needs a token" in complaint(path, "--allow-loading")
    assert "must have 1 to 255 bytes" in complaint(f"={path}")
    assert "takes no name" in complaint(f"all={path.parent}")
    assert "a folder must hold NAME/VERSION/model.onnx" in complaint(path.parent)
    assert "cannot read absent" in complaint(path, "--token-file", "absent")
    assert "must be 1 to 4096 ASCII characters" in complaint(path, "--token-file", saved(b"\n", "token"))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in complaint(path, "--port", taken.getsockname()[1])


def test_a_pad_is_for_the_models_that_have_its_input(command, serve, saved):
    with serve(saved(embedding(), "embedding.onnx"), "--pad", "ids=0") as server:
        assert server.infer("double", row(1)).data() == [2] * 4
        body = b'{"inputs":[{"name":"ids","datatype":"INT64","shape":[1,1],"data":[1]}]}'
        assert server.infer("embedding", body).data() == [4, 5, 6, 7]
    models = saved(doubler()), saved(embedding(), "embedding.onnx")
    assert "pad" in command("serve", *models, "--port", 0, "--pad", "ids=0.5", status=1).stderr


def test_models_have_their_own_names_and_options(serve, saved, path):
    odd = saved(doubler(), "lr=0.1.onnx")
    options = ["--max-request-memory", "1M", "--for", "small", "--max-request-memory", "1K", "--cores", 1]
    with serve(f"small={path}", f"same={path}", odd, *options) as server:
        many = zeros("x", "FP32", [1000, 4])
        assert [server.infer(name, many).status for name in ("double", "same", "lr=0.1")] == [200] * 3
        server.infer("small", many).assert_error(413, "the request needs")
        assert server.infer("small", row(1)).json()["model_name"] == "small"
        assert server.metric("device_up") == 2


def test_a_trace_is_written_after_the_drain(serve, tmp_path):
    with serve("--trace", tmp_path / "trace.json") as server:
        assert server.infer("double", row(1)).status == 200
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert any("request" in event["name"] for event in events)


@pytest.mark.parametrize("source", ["file", "environment"])
def test_a_token_guards_all_but_the_probes(serve, saved, source):
    arguments = ["--token-file", saved(b"s3cret\r\n", "token")] if source == "file" else []
    with serve(*arguments, environment={"ABREAST_TOKEN": "other" if arguments else "s3cret"}) as server:
        assert server.get("/v2/health/live").status == server.get("/v2/health/ready").status == 200
        for route in ("/v2", "/metrics", "/v2/models/double/ready", "/v2/models/other", "/other"):
            server.get(route).assert_error(401, "bearer token")
        wrong = ["s3cret", "Basic s3cret", "Bearer", "Bearer s3cre", "Bearer s3creT", "Bearer other"]
        for value in [*wrong, "Bearer s3crets", "Bearer " + "s3cret" * 1000]:
            reply = server.infer("double", row(1), {"Authorization": value})
            assert (reply.status, reply.headers["WWW-Authenticate"]) == (401, "Bearer")
        server.headers = {"Authorization": "bearer s3cret"}
        assert server.infer("double", row(1)).data() == [2] * 4
        assert server.metric("requests_total") == 1 and "s3cret" not in server.log()


def test_large_bodies_are_refused(serve):
    with serve("--max-body", "1M") as server:
        assert receive(server.send(raw(1 << 20) + bytes(1 << 20))).status == 200
        receive(server.send(raw((1 << 20) + 1))).assert_error(413, "larger than 1048576 bytes")
        server.infer("double", bytes(20 << 20)).assert_error(413, "--max-body")  # is sent before any reading
        server.infer("double", (bytes(1 << 16) for _ in range(40))).assert_error(413, "--max-body")
        server.infer("double", b"[" + b"{}," * 100_000).assert_error(413, "outside its tensors' data")
        assert receive(server.send(head("/v2", "Long: " + "x" * 40_000, method="GET"))).status == 431
        assert server.infer("double", row(1)).data() == [2] * 4


def zeros(name, datatype, shape, **more):
    tensor = {"name": name, "datatype": datatype, "shape": shape, "data": [0] * math.prod(shape)}
    return json.dumps({"inputs": [tensor], **more}).encode()


def test_a_reply_that_could_never_fit_is_not_computed(serve, saved):
    ports = {"x": (np.float32, ["count"])}, {"y": (np.float32, ["more"])}
    tiling = make_model([node("Tile", "x times", "y")], *ports, {"times": np.array([1000])})
    models = saved(embedding(width=4096), "wide.onnx"), saved(tiling, "tiling.onnx")
    with serve(*models, "--max-held", "1M") as server:
        for form, most in [({}, 12), ({"binary_data_output": True}, 63)]:
            assert server.infer("wide", zeros("ids", "INT64", [1, most], parameters=form)).status == 200
            server.await_metric("http_held_bytes", 0)
            reply = server.infer("wide", zeros("ids", "INT64", [1, most + 1], parameters=form))
            reply.assert_error(413, "its reply needs more than")
        server.infer("wide", zeros("ids", "INT64", [100])).assert_error(400, "wrong rank")
        assert server.metric("requests_total", model="wide") == 2

        # A size that is a formula is known only afterwards.
        assert server.infer("tiling", zeros("x", "FP32", [2])).data() == [0] * 2000
        server.infer("tiling", zeros("x", "FP32", [100])).assert_error(413, "its reply needs more than")
        server.await_metric("http_held_bytes", 0)


def test_an_accepted_request_keeps_room_for_its_reply(command):
    request = post("gated", zeros("x", "FP32", [5000, 4]))  # 24 bytes for each element: x, y and y's text
    with Server(command, "--max-held", "1M", rigged=True) as server:
        server.hold()
        accepted = []
        for count in (1, 2):
            accepted.append(server.send(request))
            server.await_metric("queued_requests", count)
        receive(server.send(request)).assert_error(503, "--max-held")
        server.gate.close()
        assert [receive(connection).data() for connection in accepted] == [[0] * 20_000] * 2


def test_memory_is_bounded_over_all_connections(serve):
    with serve("--max-held", "1M") as server:
        receive(server.send(raw(2 << 20))).assert_error(413, "--max-held")
        early = server.send(raw(400_000))  # is admitted, since a promise holds nothing
        hoarder = server.send(raw(800_000) + bytes(799_999))
        server.await_metric("http_held_bytes", 800_000)
        receive(server.send(raw(400_000))).assert_error(503, "--max-held")
        early.sendall(bytes(400_000))
        receive(early).assert_error(503, "--max-held")
        assert server.infer("double", row(1)).data() == [2] * 4
        hoarder.close()
        server.await_metric("http_held_bytes", 0)
        assert receive(server.send(raw(400_000) + bytes(400_000))).status == 200


def test_connections_past_the_limit_are_told_so(serve):
    with serve("--max-connections", 3) as server:
        first, *_ = (server.send() for _ in range(3))
        reply = server.infer("double", row(1))
        reply.assert_error(503, "has 3 connections")
        assert (reply.headers["Retry-After"], reply.headers["Connection"]) == ("1", "close")
        assert server.get("/v2/health/live").status == 200
        for connection in [server.send(post("double", row(1))) for _ in range(400)]:
            with connection:
                assert receive(connection).status == 503
        first.close()
        eventually(lambda: server.infer("double", row(1)).status == 200)


def test_the_limit_on_connections_fits_that_on_files(serve):
    with serve(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (100, 514))) as server:
        assert "allows only 2 connections" in server.log()
        for connection in [server.send(LIVE) for _ in range(150)]:
            assert receive(connection).status == 200


def test_silent_and_trickling_clients_are_cut_off(command, path):
    with Server(command, path, "--idle-timeout", 2, rigged=True) as server:
        running = server.hold()
        silent, deaf = server.send(), server.send(raw(16 << 20) + bytes(16 << 20))
        trickling = [server.send(b"GET /"), server.send(raw(100_000))]
        while trickling:
            for connection in trickling:
                with contextlib.suppress(ConnectionError):
                    connection.sendall(b"x")
            for connection in select.select(trickling, [], [], 0.1)[0]:
                assert is_closed(connection)
                trickling.remove(connection)
        assert is_closed(silent)
        server.gate.close()
        assert receive(running).data() == [1] * 4  # waiting for the model is not idling
        server.await_metric("http_held_bytes", 0)
        deaf.close()


def test_a_slow_and_steady_reader_gets_its_whole_reply(serve):
    with serve("--idle-timeout", 2) as server, socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16 << 10)  # so that each read is felt
        connection.settimeout(PATIENCE)
        connection.connect(server.address)
        connection.sendall(raw(8 << 20) + bytes(8 << 20))
        reply = http.client.HTTPResponse(connection)
        reply.begin()
        for _ in range(30):
            reply.read(16 << 10)
            time.sleep(0.1)
        assert reply.read().endswith(bytes(7 << 20))


def test_256_waiting_requests_are_merged_and_need_no_threads(command):
    with Server(command, "--max-requests", 257, rigged=True) as server:
        server.hold()
        threads = os.listdir(f"/proc/{server.process.pid}/task")
        connections = [server.send(post("gated", row(i, id=str(i)))) for i in range(256)]
        server.await_metric("queued_requests", 256)
        assert len(os.listdir(f"/proc/{server.process.pid}/task")) <= len(threads) + 1
        server.infer("gated", row(1)).assert_error(503, "257 unfinished requests")
        server.gate.close()
        for i, reply in enumerate(map(receive, connections)):
            assert (reply.json()["id"], reply.data()) == (str(i), [2 * i] * 4)
        assert server.metric("batches_total", size="64") == 4
        assert server.infer("gated", row(1)).status == 200


@pytest.mark.parametrize("leave", [socket.socket.close, reset])
def test_a_client_that_leaves_has_its_request_cancelled(command, leave):
    with Server(command, "--max-requests", 3, rigged=True) as server:
        launched, queued = server.hold(), server.send(post("gated", row(1)))
        server.await_metric("queued_requests", 1)
        staying = server.send(post("gated", row(2)))
        server.await_metric("queued_requests", 2)
        leave(queued)
        leave(launched)
        server.await_metric("http_replies_total", 1, code="499")
        assert (server.metric("queued_requests"), server.metric("request_failures_total")) == (1, 1)
        server.gate.close()
        assert server.next_batch() == 2 and receive(staying).data() == [4] * 4
        server.await_metric("http_held_bytes", 0)
        server.await_metric("http_connections", 2)  # `staying`, and the one that asks


@pytest.mark.parametrize("leave", [socket.socket.close, reset])
def test_running_requests_spare_other_models_and_end_with_their_clients(serve, saved, leave):
    with serve(saved(endless_loop(), "loop.onnx"), "--cores", 2, "--no-batching") as server:
        idle = cpu_seconds(server.process)
        clients = [
            server.send(post("loop", endless_request())) for _ in range(8)
        ]  # more than there are lanes
        eventually(lambda: cpu_seconds(server.process) > idle + 0.2)
        assert [server.infer("double", row(i)).data() for i in range(5)] == [[2 * i] * 4 for i in range(5)]
        assert server.metric("requests_total", model="loop") == 0
        for connection in clients:
            leave(connection)
        server.await_metric("http_replies_total", 8, code="499")
        server.await_metric("http_held_bytes", 0)


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_megabytes(process):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) >> 10


def pooling(mix_rows):
    """From x (batch, length, 1) to y (batch, 1), through 1,024 values a row, even if `length` is 0."""
    nodes = [
        node("ReduceSum", "x one", "sums", keepdims=0),
        node("MatMul", "sums wide", "hidden"),
        node("Softmax", "hidden", "mixed", axis=0 if mix_rows else 1),
        node("MatMul", "mixed narrow", "y"),
    ]
    weights = {"one": np.array([1]), "wide": normal(1, 1024), "narrow": normal(1024, 1)}
    return make_model(
        nodes, {"x": (np.float32, ["batch", "length", 1])}, {"y": (np.float32, ["batch", 1])}, weights
    )


@pytest.mark.parametrize("flags", [[], ["--max-request-memory", "100G", "--memory-limit", "1G"]])
def test_a_small_request_for_gigabytes_is_refused_before_allocating(serve, saved, flags):
    with serve(saved(pooling(mix_rows=True), "pool.onnx"), *flags) as server:
        before = peak_megabytes(server.process)
        reply = server.infer("pool", zeros("x", "FP32", [500_000, 0, 1]))
        reply.assert_error(413, "the request needs")
        assert "Retry-After" not in reply.headers and peak_megabytes(server.process) < before + 200
        assert len(server.infer("pool", zeros("x", "FP32", [3, 0, 1])).data()) == 3


def test_independent_rows_past_the_limit_run_in_slices(serve, saved):
    with serve(saved(pooling(mix_rows=False), "pool.onnx"), "--max-request-memory", "64M") as server:
        assert len(server.infer("pool", zeros("x", "FP32", [30_000, 0, 1])).data()) == 30_000
        assert server.metric("batches_total", model="pool") > 1


@pytest.mark.parametrize(("flags", "limit"), [([], 1 << 30), (["--max-request-memory", "3M"], 3 << 20)])
def test_the_bound_on_a_requests_memory_reaches_the_library(command, flags, limit):
    with Server(command, *flags, rigged=True) as server:
        assert f"request_memory_limit: {limit}\n" in server.log()


def test_timeout_and_priority_mean_what_they_do_in_triton(command):
    with Server(command, "--no-batching", rigged=True) as server:
        server.hold()
        server.infer("gated", row(1, parameters={"timeout": 1000})).assert_error(503, "time ran out")
        for count, priority in enumerate([101, 1], 1):
            server.send(post("gated", row(priority, parameters={"priority": priority})))
            server.await_metric("queued_requests", count)
        server.gate.close()
        assert [server.next_batch(), server.next_batch()] == [1, 101]


def test_a_lost_device_fails_the_health_routes(command):
    routes = {"/v2/health/live": "live", "/v2/health/ready": "ready", "/v2/models/gated/ready": "ready"}
    with Server(command, rigged=True, status=1) as server:
        running = server.hold()
        assert [server.get(route).json()[key] for route, key in routes.items()] == [True] * 3
        server.gate.write(b"x")
        receive(running).assert_error(500, "the batch was lost")
        for route, key in routes.items():
            server.get(route).assert_error(503, "fell off the bus")
            assert server.get(route).json()[key] is False
        server.infer("gated", row(1)).assert_error(503, "fell off the bus")
        assert server.metric("device_up") == 0
        eventually(lambda: server.log().count("the device is lost") == 1)


def begin_drain(server, number=signal.SIGTERM):
    server.process.send_signal(number)
    eventually(lambda: "draining" in server.log())


def test_sigterm_drains(command, path):
    with Server(command, path, rigged=True) as server:
        idle, running, queued = server.send(), server.hold(), server.send(post("gated", row(2)))
        unread = server.send(raw(16 << 20) + bytes(16 << 20))
        uploading = server.send(post("gated", row(3))[:-5])
        probing = server.send(
            head("/v2/health/ready", "Content-Length: 1", "Expect: 100-continue", method="GET")
        )
        for connection in (unread, probing):
            connection.recv(1, socket.MSG_PEEK)
        server.await_metric("queued_requests", 1)
        begin_drain(server)
        with pytest.raises(ConnectionRefusedError):
            server.send()
        assert is_closed(idle)
        probing.sendall(b" ")
        receive(probing).assert_error(503, "shutting down")
        uploading.sendall(row(3)[-5:])
        server.gate.close()
        for connection, value in [(running, 1), (queued, 4), (uploading, 6)]:
            reply = receive(connection)
            assert (reply.data(), reply.headers["Connection"]) == ([value] * 4, "close")
        assert receive(unread).body.endswith(bytes(16 << 20))


def test_a_second_signal_ends_the_drain(command):
    with Server(command, rigged=True, status=1) as server:
        running = server.hold()
        begin_drain(server, signal.SIGINT)
        server.process.send_signal(signal.SIGTERM)
        assert is_closed(running)
        assert server.events("drain")[-1].items() >= {"connections": 1, "error": STOPPED}.items()


def test_at_the_drains_deadline_requests_are_cancelled_and_transfers_cut_off(serve, saved):
    with serve(saved(endless_loop(), "loop.onnx"), "--drain-timeout", 1, status=1) as server:
        running, uploading = server.send(post("loop", endless_request())), server.send(raw(100) + bytes(99))
        unread = server.send(raw(16 << 20) + bytes(16 << 20))
        unread.recv(1, socket.MSG_PEEK)
        begin_drain(server)
        receive(running).assert_error(503, "--drain-timeout")
        assert is_closed(uploading)
        server.process.wait(PATIENCE)
        assert "--drain-timeout has passed" in server.events("drain")[-1]["error"]


def test_a_request_that_cannot_be_cancelled_does_not_outlast_the_drain(command):
    with Server(command, "--drain-timeout", 1, rigged=True, status=1) as server:
        running = server.hold()
        begin_drain(server)
        assert is_closed(running) and server.events("drain")[-1]["error"] == STOPPED


def test_completions_departures_and_the_drain_all_at_once(serve):
    """Every reply is right, and the server ends by itself, which it does only with every connection freed."""
    answered = []

    def pester(seed):
        chance = random.Random(seed)
        with contextlib.suppress(ConnectionError):
            while True:
                value = chance.randrange(10**6)
                request = post("double", row(value, parameters={"timeout": chance.choice([0, 0, 50])}))
                with socket.create_connection(server.address, PATIENCE) as connection:
                    fate = chance.choice(["stay", "stay", "close", "reset", "cut"])
                    connection.sendall(
                        request[: chance.randrange(len(request))] if fate == "cut" else request
                    )
                    if fate == "reset":
                        reset(connection)
                    if fate == "stay":
                        reply = receive(connection)
                        assert b"time ran out" in reply.body or reply.data() == [2 * value] * 4
                        answered.append(value)

    with ThreadPoolExecutor(8) as pool, serve() as server:
        clients = [pool.submit(pester, seed) for seed in range(8)]
        eventually(lambda: len(answered) > 400 or any(client.done() for client in clients))
        begin_drain(server)
    assert [client.result() for client in clients] == [None] * 8 and len(answered) > 400
