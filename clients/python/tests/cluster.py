"""A real pool on loopback, whose daemons can be killed and whose node's connections can be cut."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path

import httpx

ROOT = Path(__file__).parents[3]
IMAGE = "slotpool-base:1"
SLOTS = 4
LEASE_TTL_S = 3


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def eventually(check, timeout=60):
    deadline = time.monotonic() + timeout
    while not (value := check()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.05)
    return value


def plain_environment():
    kept = re.compile(r"PATH|HOME|TMPDIR|LANG|DOCKER_\w+|XDG_RUNTIME_DIR")
    return {name: value for name, value in os.environ.items() if kept.fullmatch(name)}


class Proxy:
    """Passes connections on to a port. `cut_at` breaks one reply, once it holds those bytes."""

    def __init__(self, target):
        self.target = target
        self.cut_at = None
        self.received = bytearray()
        self.server = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.server.getsockname()[1]}"
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                client = self.server.accept()[0]
                threading.Thread(target=self.serve, args=(client,), daemon=True).start()

    def serve(self, client):
        with client, contextlib.suppress(OSError):
            upstream = socket.create_connection(("127.0.0.1", self.target))
            with upstream:
                threading.Thread(target=self.pipe, args=(client, upstream, 0), daemon=True).start()
                self.pipe(upstream, client, 1)

    def pipe(self, source, sink, is_reply):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                if not is_reply:
                    self.received += data[:1024]
                elif self.cut_at and self.cut_at in data:
                    self.cut_at = None
                    break
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


class Cluster:
    key = "a-key-for-the-python-tests-0123456789"

    def __init__(self, folder):
        self.folder = folder
        self.redis_port, port, node_port = free_port(), free_port(), free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.node_proxy = Proxy(node_port)
        self.datasets = folder / "datasets"
        self.datasets.mkdir()
        cli, redis = f"node {ROOT}/dist/cli.js", f"redis://127.0.0.1:{self.redis_port}"
        self.commands = {
            "redis": f"redis-server --bind 127.0.0.1 --port {self.redis_port} --dir {folder}",
            "scheduler": f"{cli} scheduler --listen 127.0.0.1:{port} --redis {redis} "
            f"--data-dir {folder}/scheduler --lease-ttl-ms {LEASE_TTL_S * 1000}",
            "node": f"{cli} node --listen 127.0.0.1:{node_port} --scheduler {self.url} "
            f"--advertise {self.node_proxy.url} --slots {SLOTS} --data-dir {folder}/node",
            "runner": f"{cli} runner --scheduler {self.url} --redis {redis} "
            f"--listen 127.0.0.1:0 --concurrency {SLOTS}",
        }
        self.processes = {}

    def start(self, name):
        env = {
            **plain_environment(),
            "SLOTPOOL_API_KEY": self.key,
            "DATASET_ROOT": str(self.datasets),
        }
        with (self.folder / f"{name}.log").open("a") as log:
            command = self.commands[name].split()
            self.processes[name] = subprocess.Popen(command, env=env, stdout=log, stderr=log)

    def start_all(self):
        for name in ("redis", "scheduler"):
            self.start(name)
        eventually(self.status)
        for name in ("node", "runner"):
            self.start(name)
        eventually(lambda: self.free_slots() == SLOTS and self.status()["runners"])

    def kill(self, name):
        self.processes[name].kill()
        self.processes[name].wait()

    def stop_all(self):
        for process in reversed(self.processes.values()):
            process.send_signal(signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(60)
            process.kill()

    def status(self):
        for name, process in self.processes.items():
            assert process.poll() is None, (self.folder / f"{name}.log").read_text()
        with contextlib.suppress(httpx.HTTPError):
            return self.request("GET", "/v1/status").json()

    def request(self, method, path, url=None):
        headers = {"x-api-key": self.key}
        reply = httpx.request(
            method, (url or self.url) + path, headers=headers, trust_env=False, verify=False
        )
        return reply.raise_for_status()

    def node_metric(self, series):
        """The value of the first series that matches that pattern, or 0."""
        # Not through the proxy, where tests look for a key that the client should not send.
        text = self.request("GET", "/metrics", f"http://127.0.0.1:{self.node_proxy.target}").text
        found = re.search(rf"^slotpool_node_{series}\S* (\S+)$", text, re.MULTILINE)
        return float(found[1]) if found else 0

    def free_slots(self):
        nodes = (self.status() or {}).get("nodes", [])
        return sum(node["freeSlots"] for node in nodes if node["healthy"])
