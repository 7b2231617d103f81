#!/usr/bin/env python3
"""Loads `tensorkiln serve` on loopback (Linux), and fails if a request is lost.

`rest` needs wrk. `grpc` needs grpcio, and compares with `tensorkiln bench` just before and after. `reloads` swaps
versions under a client that never pauses. Each takes a folder with `model/` and `inputs.npz`, and reports the
server's resident memory. Flags that it does not know go to the server.
"""

import argparse
import asyncio
import contextlib
import http.client
import json
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parent / "zoo"))

from entry import read_npz
from memory import resident_mib

PREDICT = "/v1/models/m:predict"
DTYPES = {"float32": 1, "float64": 2, "int32": 3, "uint8": 4, "int64": 9}


@dataclass
class Server:
    pid: int
    grpc_port: int
    rest_port: int
    versions: Path

    def request(self, path: str, body: str | None = None) -> tuple[int, str]:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.rest_port)) as connection:
            connection.request("POST" if body else "GET", path, body)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def watch_memory(self, seconds: float) -> str:
        samples = []
        for _ in range(6):
            time.sleep(seconds / 6.1)
            samples.append(f"{resident_mib(self.pid):.1f}")
        return f"resident MiB at each sixth of the run: {', '.join(samples)}"


@contextlib.contextmanager
def serving(options: argparse.Namespace, flags: list[str]) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        ports = first.getsockname()[1], second.getsockname()[1]
    with tempfile.TemporaryDirectory() as versions:
        Path(versions, "1").symlink_to(options.folder.resolve() / "model")
        command = [options.command, "serve", f"--port={ports[0]}", f"--rest_api_port={ports[1]}", "--model_name=m"]
        command += [f"--model_base_path={versions}", *flags]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            assert process.stderr and any("serving REST" in line for line in process.stderr), "it did not start"
            process.stderr.close()
            try:
                yield Server(process.pid, *ports, Path(versions))
            finally:
                process.terminate()
        assert process.returncode == 0


def json_request(folder: Path) -> str:
    return json.dumps({"inputs": {name: array.tolist() for name, array in read_npz(folder / "inputs.npz").items()}})


def rest(server: Server, options: argparse.Namespace) -> None:
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script, ThreadPoolExecutor() as background:
        script.write(f'wrk.method = "POST"\nwrk.body = [=[{json_request(options.folder)}]=]\n')
        script.flush()
        memory = background.submit(server.watch_memory, options.seconds)
        load = ["-t1", f"-c{options.connections}", f"-d{options.seconds}s", "--timeout=30s", "--latency"]
        url = f"http://127.0.0.1:{server.rest_port}{PREDICT}"
        report = subprocess.check_output(["wrk", *load, "-s", script.name, url], text=True)
    print(report + memory.result())
    assert "Socket errors" not in report and "Non-2xx" not in report


def field(number: int, value: int | bytes) -> bytes:
    """One field of a protocol buffer. Building requests from these spares the client TensorFlow."""

    def varint(n: int) -> bytes:
        return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + varint(n >> 7)

    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def binary_request(folder: Path) -> bytes:
    request = field(1, field(1, b"m"))
    for name, array in read_npz(folder / "inputs.npz").items():
        shape = b"".join(field(2, field(1, size)) for size in array.shape)
        tensor = field(1, DTYPES[array.dtype.name]) + field(2, shape) + field(4, array.tobytes())
        request += field(2, field(1, name.encode()) + field(2, tensor))
    return request


def in_process_rate(options: argparse.Namespace) -> float:
    command = [options.command, "bench", options.folder / "model", "--inputs", options.folder / "inputs.npz"]
    report = subprocess.check_output([*command, f"--seconds={options.seconds / 6}"], text=True)
    median = re.search(r"^call +([\d.]+) ?(\w*s)", report, re.MULTILINE)
    assert median, report
    return {"ns": 1e9, "µs": 1e6, "ms": 1e3, "s": 1.0}[median[2]] / float(median[1])


def over_grpc(server: Server, options: argparse.Namespace) -> None:
    import grpc

    request, sizes = binary_request(options.folder), []

    async def client(end: float) -> None:
        own_connection = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        async with grpc.aio.insecure_channel(f"127.0.0.1:{server.grpc_port}", own_connection) as channel:
            predict = channel.unary_unary("/tensorflow.serving.PredictionService/Predict")
            while time.perf_counter() < end:
                sizes.append(len(await predict(request, timeout=30)))

    async def load() -> Any:
        end = time.perf_counter() + options.seconds
        clients = [client(end) for _ in range(options.connections)]
        return await asyncio.gather(asyncio.to_thread(server.watch_memory, options.seconds), *clients)

    before, start = in_process_rate(options), time.perf_counter()
    memory = asyncio.run(load())[0]
    rate, after = len(sizes) / (time.perf_counter() - start), in_process_rate(options)
    assert len(set(sizes)) == 1
    print(f"{len(sizes)} requests, none lost, {rate:.2f} a second")
    print(f"in process: {before:.2f} a second before and {after:.2f} after; served: {rate / max(before, after):.1%}")
    print(memory)


def reloads(server: Server, options: argparse.Namespace) -> None:
    def swap() -> dict[int, float]:
        memory = {}
        for old in range(1, options.reloads + 1):
            (server.versions / str(old + 1)).symlink_to((server.versions / "1").resolve())
            while '"END"' not in server.request(f"/v1/models/m/versions/{old}")[1]:
                time.sleep(0.05)
            memory[old] = resident_mib(server.pid)
        return memory

    body, statuses = json_request(options.folder), []
    with ThreadPoolExecutor() as background:
        swaps = background.submit(swap)
        while not swaps.done():
            statuses.append(server.request(PREDICT, body)[0])
    memory = swaps.result()
    print(f"{len(statuses)} requests, {len(statuses) - statuses.count(200)} failed")
    print("resident MiB after reload", ", ".join(f"{n}: {memory[n]:.1f}" for n in memory if n == 1 or n % 5 == 0))
    assert set(statuses) == {200}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    modes = {"rest": rest, "grpc": over_grpc, "reloads": reloads}
    parser.add_argument("mode", choices=modes)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--command", default="target/release/tensorkiln")
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--connections", type=int, default=64)
    parser.add_argument("--reloads", type=int, default=50)
    options, flags = parser.parse_known_args()
    with serving(options, flags) as server:
        modes[options.mode](server, options)


if __name__ == "__main__":
    main()
