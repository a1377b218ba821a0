"""A real S3 server on the loopback address, and a proxy before it that counts, delays and spoils requests.

The benchmark and the conformance suite both use them. The server is conda-forge's `minio-server`, found on the PATH.
"""

import http.client
import os
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

KEY, SECRET = "dummy-key-for-tests", "dummy-secret#for;tests"
STALL_SECONDS = 3


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return int(spare.getsockname()[1])


def variables(port: int) -> dict[str, str]:
    """With no keys, a client would ask a cloud's metadata address."""
    keys = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_REGION": "us-east-1"}
    return keys | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}", "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}


@dataclass
class Server:
    port: int
    pid: int

    def client(self) -> Any:
        import s3fs

        endpoint = f"http://127.0.0.1:{self.port}"
        return s3fs.S3FileSystem(key=KEY, secret=SECRET, endpoint_url=endpoint, use_listings_cache=False)


def is_ready(port: int) -> bool:
    connection = http.client.HTTPConnection("127.0.0.1", port)
    try:
        connection.request("GET", "/minio/health/cluster")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()


@contextmanager
def server(folder: Path) -> Iterator[Server]:
    port = free_port()
    quiet = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}
    settings = quiet | {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "HOME": str(folder)}
    command = ["minio", "server", "--quiet", f"--address=127.0.0.1:{port}", str(folder / "objects")]
    with subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.DEVNULL) as process:
        try:
            while not is_ready(port):
                if process.poll() is not None:
                    raise RuntimeError("the S3 server did not start")
                time.sleep(0.05)
            yield Server(port, process.pid)
        finally:
            process.kill()


@dataclass
class Proxy:
    port: int = 0
    delay: float = 0
    #: As Alibaba's OSS does.
    refuses_conditional_writes: bool = False
    #: Gets each request's method and path, and may answer "503", "stall", "cut", "lose" (the reply) or "drop".
    spoil: Callable[[str, str], str | None] = lambda method, path: None
    #: The method and path of each request, and the bytes of its reply.
    requests: list[tuple[str, str, int]] = field(default_factory=list)


def handler(state: Proxy, upstream_port: int) -> type[BaseHTTPRequestHandler]:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def log_message(self, *_: Any) -> None:
            pass

        def relay(self) -> None:
            length = int(self.headers.get("Content-Length", 0))
            body = self.rfile.read(length)
            fault = state.spoil(self.command, self.path) if len(body) == length else "drop"
            time.sleep(STALL_SECONDS if fault == "stall" else state.delay)
            if state.refuses_conditional_writes and "If-None-Match" in self.headers:
                state.requests.append(("REFUSED", self.path, 0))
                fault = "501"
            self.close_connection = fault is not None
            if fault in ("501", "503"):
                self.send_error(int(fault))
            if fault in ("501", "503", "stall", "drop"):
                return
            upstream = http.client.HTTPConnection("127.0.0.1", upstream_port)
            upstream.request(self.command, self.path, body, dict(self.headers))
            reply = upstream.getresponse()
            content = reply.read()
            upstream.close()
            state.requests.append((self.command, self.path, len(content)))
            if fault == "lose":
                return
            self.send_response_only(reply.status)
            for name, value in reply.getheaders():
                if name.lower() not in ("transfer-encoding", "connection"):
                    self.send_header(name, value)
            if reply.getheader("Content-Length") is None:
                self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[: len(content) // 2] if fault == "cut" else content)

        def handle(self) -> None:
            # The client was killed, or has given up.
            with suppress(ConnectionError):
                super().handle()

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    return Handler


class Listener(ThreadingHTTPServer):
    request_queue_size = 256


@contextmanager
def proxy(upstream: Server) -> Iterator[Proxy]:
    state = Proxy()
    with Listener(("127.0.0.1", 0), handler(state, upstream.port)) as listener:
        state.port = listener.server_port
        threading.Thread(target=listener.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield state
        finally:
            listener.shutdown()
