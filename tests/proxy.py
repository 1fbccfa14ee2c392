"""A loopback stand-in for an endpoint, which can be cut off or can refuse chosen requests."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx


class Proxy(ThreadingHTTPServer):
    """`refuse(request)` may answer a JSON-RPC request itself, with an HTTP status and an error."""

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.client = httpx.Client(base_url=target, trust_env=False, timeout=None)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.down = False
        self.refuse = None


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        proxy = self.server
        if proxy.down:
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


@contextmanager
def proxied(target):
    with Proxy(target) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
            proxy.client.close()
