"""A loopback relay for any TCP endpoint, which can be cut in the middle of a request."""

import select
import socket
import threading
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit


class Relay(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _Pipe)
        self.target = ("127.0.0.1", urlsplit(target).port)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.down = False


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


@contextmanager
def relayed(target):
    with Relay(target) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield relay
        finally:
            relay.shutdown()
