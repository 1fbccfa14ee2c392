"""Loopback stand-ins for an endpoint: one that is cut, one that refuses, an unreliable one."""

import json
import random
import select
import socket
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from socketserver import BaseRequestHandler, ThreadingTCPServer
from typing import NamedTuple
from urllib.parse import urlsplit

import httpx

_READS_OF_STATE = (
    "eth_call",
    "eth_estimateGas",
    "eth_getBalance",
    "eth_getCode",
    "eth_getTransactionCount",
)


class Reply(NamedTuple):
    body: dict | None = None
    """With a `result` or an `error`."""
    status: int | None = 200
    """None drops the connection."""
    retry_after: object = None


def error(message, code=-32000, **details):
    return Reply({"error": {"code": code, "message": message, **details}})


def passed_on(request, ask):
    return ask(request["method"], *request["params"])


class _StandIn(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, handler, at=("127.0.0.1", 0), **state):
        super().__init__(at, handler)
        self.url = "http://{}:{}".format(*self.server_address)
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
def proxied(target, token=None, **place):
    """Passes requests on, if they bear the token. `credentials` has all that it was shown.

    `refuse(request)` may answer a JSON-RPC request itself, with an HTTP status and an error.
    `answer(request, ask)` gives the whole `Reply`, or None to pass the request on. `ask(method,
    *params)` is the target's reply.
    """
    with (
        httpx.Client(base_url=target, trust_env=False, verify=False, timeout=None) as client,
        _StandIn(
            _Forwarder, client=client, refuse=None, token=token, credentials=set(), **place
        ) as proxy,
    ):
        proxy.answer = None
        yield proxy


@contextmanager
def unreliable(target, seed=0, throttle=0.02, lag=0.2, already_known=0.5, retry_after=1, **place):
    """A hosted provider on a bad day, before an Anvil. Each rate is a share of the requests.

    `counts` has how often it "throttled", "lagged" and answered "already known". Each fault also
    happens at its first chance, so that a short test meets all three in any order of threads.
    """
    chance, lock = random.Random(seed), threading.Lock()

    def happens(fault, rate):
        with lock:
            happened = chance.random() < rate or (rate > 0 and not proxy.counts[fault])
            proxy.counts[fault] += happened
        return happened

    def answer(request, ask):
        if happens("throttled", throttle):
            return Reply(error("Too Many Requests", 429).body, 429, retry_after)
        if request["method"] != "eth_sendRawTransaction":
            return behind(request, ask) if happens("lagged", lag) else None
        taken = passed_on(request, ask)
        if "result" in taken.body and happens("already known", already_known):
            return error("already known")
        return taken

    with proxied(target, **place) as proxy:
        proxy.counts, proxy.answer = Counter(), answer
        yield proxy


def behind(request, ask, blocks=1):
    """The reply of a geth that lacks the last blocks and has an empty pool."""
    method, params = request["method"], list(request["params"])
    head = max(int(ask("eth_blockNumber").body["result"], 16) - blocks, 0)
    nothing = Reply({"result": None})

    def number(tag):
        return int(tag, 16) if tag.startswith("0x") else 0 if tag == "earliest" else head

    if method == "eth_blockNumber":
        return Reply({"result": hex(head)})
    if method == "eth_getBlockByNumber":
        wanted = number(params[0])
        return nothing if wanted > head else ask(method, hex(wanted), params[1])
    if method in ("eth_getTransactionReceipt", "eth_getTransactionByHash"):
        found = (reply := ask(method, *params)).body.get("result")
        return reply if found and int(found["blockNumber"] or "0xffffffff", 16) <= head else nothing
    if method == "eth_getLogs":
        if digest := params[0].get("blockHash"):
            block = ask("eth_getBlockByHash", digest, False).body["result"]
            return None if block and number(block["number"]) <= head else error("unknown block")
        # Older releases cut a range at their head, and say nothing.
        last = min(number(params[0]["toBlock"]), head)
        if number(params[0]["fromBlock"]) > last:
            return Reply({"result": []})
        return ask(method, params[0] | {"toBlock": hex(last)})
    if method in _READS_OF_STATE:
        wanted = number(params[1] if params[1:] else "latest")
        return error("header not found") if wanted > head else ask(method, params[0], hex(wanted))
    return None


def without_pending(request, ask):
    """The reply of a client that takes `pending` for `latest`, as Arbitrum's does."""
    params = ["latest" if one == "pending" else one for one in request["params"]]
    if request["method"] == "eth_estimateGas" and params[1:] in ([], ["latest"]):
        params[1:] = [ask("eth_blockNumber").body["result"]]
    return ask(request["method"], *params)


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
            status, fault = refusal
            reply = {"jsonrpc": "2.0", "id": request["id"], "error": fault}
            self._answer(status, json.dumps(reply).encode())
            return
        headers = {"Content-Type": self.headers.get("Content-Type", "text/plain")}
        with suppress(httpx.HTTPError, ConnectionError):
            if proxy.answer and (reply := proxy.answer(request := json.loads(body), self._ask)):
                content = reply.body and reply.body | {"jsonrpc": "2.0", "id": request["id"]}
                if reply.status:
                    text = json.dumps(content) if content else "<html>Sorry</html>"
                    self._answer(reply.status, text.encode(), reply.retry_after)
                return
            answer = proxy.client.post(self.path, content=body, headers=headers)
            self._answer(answer.status_code, answer.content)

    def _ask(self, method, *params):
        request = {"jsonrpc": "2.0", "id": 0, "method": method, "params": params}
        return Reply(self.server.client.post("/", json=request).json())

    def _answer(self, status, content, retry_after=None):
        self.send_response(status)
        if retry_after is not None:
            self.send_header("Retry-After", str(retry_after))
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
