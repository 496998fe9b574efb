"""The server over loopback: many connections and reloads with every reply checked, and MiniLM's rate.

The client is one thread that sends ready-made bytes, so that it leaves the cores to the server.
"""

import argparse
import contextlib
import http.client
import json
import os
import re
import secrets
import selectors
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import abreast
import demo

Arrays = dict[str, NDArray[Any]]
Check = Callable[[bytearray], bool]  # of a whole reply, with its head
Source = Callable[[], tuple[bytes, Check]]  # of the next request
DATATYPES = {"float32": "FP32", "int64": "INT64"}
TOKEN = secrets.token_hex()
AUTHORIZATION = {"Authorization": f"Bearer {TOKEN}"}
PATIENCE = 60  # seconds of silence after which the outstanding replies count as lost


def encode(model: str, arrays: Arrays, binary: bool, name: str) -> bytes:
    inputs = [
        {"name": key, "datatype": DATATYPES[array.dtype.name], "shape": array.shape}
        | ({"parameters": {"binary_data_size": array.nbytes}} if binary else {"data": array.tolist()})
        for key, array in arrays.items()
    ]
    text = json.dumps({"id": name, "inputs": inputs, "parameters": {"binary_data_output": binary}}).encode()
    body = text + b"".join(array.tobytes() for array in arrays.values() if binary)
    head = f"POST /v2/models/{model}/infer HTTP/1.1\r\nHost: bench\r\nContent-Length: {len(body)}\r\n"
    head += f"Authorization: Bearer {TOKEN}\r\n"
    return f"{head}Inference-Header-Content-Length: {len(text)}\r\n\r\n".encode() + body


def holds(reply: bytearray, name: str, wanted: NDArray[np.float32]) -> bool:
    """Whether this is the reply to the request of that name, with the very bits of `wanted`."""
    head, _, body = reply.partition(b"\r\n\r\n")
    if not head.startswith(b"HTTP/1.1 200"):
        return False
    json_size = re.search(rb"Inference-Header-Content-Length: (\d+)", head)
    split = int(json_size[1]) if json_size else len(body)
    described = json.loads(body[:split])
    (output,) = described["outputs"]
    got = body[split:] if json_size else np.array(output["data"], np.float32).tobytes()
    return (described["id"], output["shape"], got) == (name, list(wanted.shape), wanted.tobytes())


@dataclass
class Client:
    socket: socket.socket
    source: Source
    received: bytearray = field(default_factory=bytearray)
    size: int = 0  # of the whole reply, once its head has come

    def send(self) -> None:
        request, self.check = self.source()
        self.received, self.size = bytearray(), 0
        self.socket.sendall(request)

    def receive(self) -> bool:
        """Whether the reply is now complete."""
        piece = self.socket.recv(1 << 18)
        if not piece:
            sys.exit("a reply was lost: the server closed a connection")
        self.received += piece
        if not self.size and (head := re.match(rb"(?s).*?\nContent-Length: (\d+).*?\r\n\r\n", self.received)):
            self.size = head.end() + int(head[1])
        return len(self.received) == self.size


def drive(
    port: int, connections: int, source: Source, marks: list[float], until: Callable[[], bool] = lambda: True
) -> Iterator[int]:
    """Keeps a request in flight on each connection, and yields the count of replies at each mark, in seconds.

    The last count comes once `until` holds, and every request has been answered.
    """
    with contextlib.ExitStack() as cleanup, selectors.DefaultSelector() as selector:
        for _ in range(connections):
            connection = cleanup.enter_context(socket.create_connection(("127.0.0.1", port)))
            selector.register(connection, selectors.EVENT_READ, Client(connection, source))
        start, count, pending = time.perf_counter(), 0, list(marks)
        for key in selector.get_map().values():
            key.data.send()
        while selector.get_map():
            for key, _ in selector.select(PATIENCE) or sys.exit("a reply was lost: the server is silent"):
                client = key.data
                if not client.receive():
                    continue
                if not client.check(client.received):
                    sys.exit(f"a wrong reply: {bytes(client.received[:500])!r}")
                count += 1
                if time.perf_counter() - start < marks[-1] or not until():
                    client.send()
                else:
                    selector.unregister(client.socket)
            if len(pending) > 1 and time.perf_counter() - start >= pending[0]:
                del pending[0]
                yield count
        yield count


@contextlib.contextmanager
def serve(options: argparse.Namespace, model: Path, *flags: str) -> Iterator[tuple[int, int]]:
    """The port and the process id of a server."""
    line = [options.command, "serve", model, "--device", options.device, "--port", "0", *flags]
    with subprocess.Popen(
        line, stdout=subprocess.PIPE, text=True, env=os.environ | {"ABREAST_TOKEN": TOKEN}
    ) as process:
        try:
            assert process.stdout
            yield int(process.stdout.readline().rpartition(":")[2]), process.pid
        finally:
            process.terminate()
    if process.returncode:
        sys.exit(f"the server ended with status {process.returncode}")


def resident_megabytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmRSS:")[2].split()[0]) / 1024


def endure(options: argparse.Namespace, folder: Path) -> None:
    path = folder / "small.onnx"
    path.write_bytes(demo.generated_model(width=64))
    model, random = abreast.load(path, options.device, reproducible=True), np.random.default_rng(0)
    requests = [{"x0": random.normal(size=(1 + i % 3, 64)).astype(np.float32)} for i in range(1021)]
    wanted = [model.run(request)["x4"] for request in requests]
    blank = "-" * 12  # the place of each request's own id
    forms = [[encode("small", each, binary, blank) for each in requests] for binary in (False, True)]
    sent = 0

    def source() -> tuple[bytes, Check]:
        nonlocal sent
        sent += 1
        name, index = f"{sent:012}", sent % len(requests)
        request = forms[sent % 2][index].replace(blank.encode(), name.encode(), 1)
        return request, lambda reply: holds(reply, name, wanted[index])

    print(f"{options.connections} connections; JSON and binary in turn; every reply checked bit for bit")
    print("seconds  replies  server's resident MB")
    marks = [options.endure * step / 6 for step in range(1, 7)]
    with serve(options, path, "--reproducible") as (port, pid):
        for mark, count in zip(marks, drive(port, options.connections, source, marks), strict=False):
            print(f"{mark:7.1f} {count:8} {resident_megabytes(pid):21.1f}", flush=True)
    if count != sent:
        sys.exit(f"{sent} requests were sent, and {count} answered")
    print(f"{sent} requests, none wrong and none lost\n")


def reload_under_load(options: argparse.Namespace, folder: Path) -> None:
    source, tokenizer = demo.fetch_minilm()
    path, broken = folder / "reloaded.onnx", folder / "broken.onnx"
    broken.write_bytes(Path(source).read_bytes()[:50_000_000])
    path.symlink_to(source)
    (request,) = demo.tokenize(tokenizer, [demo.SENTENCES[:1]])
    wanted = abreast.load(path, options.device, reproducible=True).run(request)["last_hidden_state"]
    requests, replies = repeat(encode("reloaded", request, True, "same"), wanted), 0

    def reload(numbers: range) -> None:
        for number in numbers:
            path.unlink()
            path.symlink_to(broken if number % 10 == 5 else source)
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
                connection.request("POST", "/v2/repository/models/reloaded/load", headers=AUTHORIZATION)
                if connection.getresponse().status != (400 if number % 10 == 5 else 200):
                    sys.exit(f"reload {number} had the wrong outcome")

    print("MiniLM under 64 connections, with every tenth file broken; every reply checked bit for bit")
    print("reloads  replies  server's resident MB")
    with (
        serve(options, path, "--reproducible", "--allow-loading") as (port, pid),
        ThreadPoolExecutor() as pool,
    ):
        for done in range(0, options.reloads, 10):
            reloading = pool.submit(reload, range(done, done + 10))
            replies += sum(drive(port, 64, requests, [0], until=reloading.done))
            reloading.result()
            time.sleep(0.2)  # for the last model that was replaced to be freed
            print(f"{done + 10:7} {replies:8} {resident_megabytes(pid):21.1f}", flush=True)
    print("none wrong and none lost\n")


def repeat(request: bytes, wanted: NDArray[np.float32]) -> Source:
    """Parsing JSON would take the client longer than the model takes, so a body that passed is remembered."""
    passed = bytearray()

    def check(reply: bytearray) -> bool:
        if passed and reply.startswith(b"HTTP/1.1 200") and reply.endswith(passed):
            return True
        passed[:] = reply[reply.index(b"\r\n\r\n") :]
        return holds(reply, "same", wanted)

    return lambda: (request, check)


def rate_over_http(port: int, clients: int, source: Source, seconds: float) -> float:
    list(drive(port, clients, source, [seconds / 5]))
    start = time.perf_counter()
    (count,) = drive(port, clients, source, [seconds])
    return count / (time.perf_counter() - start)


def rate_in_process(options: argparse.Namespace, path: Path, clients: int, files: list[str]) -> float:
    line = [options.command, "bench", path, "--device", options.device, "--reproducible", "--json", *files]
    line += ["--clients", str(clients), "--seconds", str(options.seconds)]
    return float(json.loads(subprocess.run(line, capture_output=True, check=True).stdout)["rps"])


def compare(options: argparse.Namespace, folder: Path) -> None:
    source, tokenizer = demo.fetch_minilm()
    path = folder / "minilm.onnx"
    path.symlink_to(source)
    model = abreast.load(path, options.device, reproducible=True)
    (text,) = demo.tokenize(tokenizer, [[" ".join(demo.SENTENCES * 4)]])
    print(f"MiniLM on {model.device}: requests a second, the median of {options.rounds} interleaved rounds")
    print("tokens  clients  in process  binary  share    JSON  share")
    with serve(options, path, "--reproducible") as (port, _):
        for tokens in options.tokens:
            request = {name: array[:, :tokens] for name, array in text.items()}
            for name, array in request.items():
                np.save(folder / f"{name}.npy", array)
            files = [f"--input={name}={folder / name}.npy" for name in request]
            wanted = model.run(request)["last_hidden_state"]
            sources = [repeat(encode("minilm", request, binary, "same"), wanted) for binary in (True, False)]
            for clients in options.clients:
                rounds = [
                    [rate_in_process(options, path, clients, files)]
                    + [rate_over_http(port, clients, each, options.seconds) for each in sources]
                    for _ in range(options.rounds)
                ]
                own, *served = map(statistics.median, zip(*rounds, strict=True))
                columns = "".join(f" {rate:7.1f} {rate / own:6.0%}" for rate in served)
                print(f"{wanted.shape[1]:6} {clients:8} {own:11.1f}{columns}", flush=True)


def numbers(text: str) -> list[int]:
    return [int(part) for part in text.split(",")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--command", required=True, help="the abreast command")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--connections", type=int, default=256)
    parser.add_argument("--endure", type=float, default=60, help="seconds for the connections; 0 to skip")
    parser.add_argument("--reloads", type=int, default=100, help="a multiple of 10; 0 to skip")
    parser.add_argument("--tokens", type=numbers, default=[16, 128])
    parser.add_argument("--clients", type=numbers, default=[1, 8, 32])
    parser.add_argument("--seconds", type=float, default=2, help="for each of MiniLM's rates in a round")
    parser.add_argument("--rounds", type=int, default=3, help="0 to skip MiniLM")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.endure:
            endure(options, Path(folder))
        if options.reloads:
            reload_under_load(options, Path(folder))
        if options.rounds:
            compare(options, Path(folder))


if __name__ == "__main__":
    main()
