"""Loopback stand-ins for an endpoint: one that can be cut, and one that can refuse requests."""

import json
import select
import socket
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

import httpx


class _StandIn(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, handler, **state):
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        vars(self).update(state)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def relayed(target):
    """Passes bytes on. Setting `down` cuts it, even in the middle of a request."""
    return _StandIn(_Pipe, target=("127.0.0.1", urlsplit(target).port), down=False)


@contextmanager
def proxied(target, token=None):
    """Passes requests on, if they bear the token. `credentials` has all that it was shown.

    `refuse(request)` may answer a JSON-RPC request itself, with an HTTP status and an error.
    """
    with (
        httpx.Client(base_url=target, trust_env=False, timeout=None) as client,
        _StandIn(_Forwarder, client=client, refuse=None, token=token, credentials=set()) as proxy,
    ):
        yield proxy


class _Pipe(BaseRequestHandler):
    def handle(self):
        with suppress(OSError), socket.create_connection(self.server.target) as far:
            other = {self.request: far, far: self.request}
            for end in other:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                for end in select.select(list(other), [], [])[0]:
                    data = end.recv(2**16)
                    if not data or self.server.down:
                        return
                    other[end].sendall(data)


class _Forwarder(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        proxy, shown = self.server, self.headers.get("Authorization")
        proxy.credentials.add(shown)
        if proxy.token and shown != f"Bearer {proxy.token}":
            self._answer(401, b"")
            return
        if proxy.refuse and (refusal := proxy.refuse(request := json.loads(body))):
            status, error = refusal
            reply = {"jsonrpc": "2.0", "id": request["id"], "error": error}
            self._answer(status, json.dumps(reply).encode())
            return
        headers = {"Content-Type": self.headers.get("Content-Type", "text/plain")}
        with suppress(httpx.HTTPError, ConnectionError):
            answer = proxy.client.post(self.path, content=body, headers=headers)
            self._answer(answer.status_code, answer.content)

    def _answer(self, status, content):
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
