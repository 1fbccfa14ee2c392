import base64
import datetime
import ipaddress
import json
import logging
import random
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import psutil
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from fedmerit.devnet.daemons import KuboDaemon, url_of
from fedmerit.devnet.network import temporary_daemons
from fedmerit.errors import (
    InputError,
    MalformedError,
    TooLargeError,
    UnavailableError,
    UnreachableError,
)
from fedmerit.ipfs.kubo import Kubo
from fedmerit.ipfs.unixfs import ADD_PARAMETERS, CHUNK_BYTES, cid_of
from fedmerit.transport import pool_for

LIMIT = 2**22
ABSENT = cid_of(b"nobody holds this")


def api(url, command, upload=None, **params):
    files = None if upload is None else {"file": upload}
    reply = httpx.post(
        f"{url}/api/v0/{command}", params=params, files=files, trust_env=False, verify=False
    )
    return [json.loads(line) for line in reply.raise_for_status().text.splitlines()]


def three_chunks(seed):
    return random.Random(seed).randbytes(2 * CHUNK_BYTES + 100)


def add_without_last_block(url, content):
    cid = api(url, "add", content, pin="false", **ADD_PARAMETERS)[0]["Hash"]
    api(url, "block/rm", arg=api(url, "refs", arg=cid)[-1]["Ref"])
    return cid


@contextmanager
def stand_in(answer, tls=None):
    """A server on loopback that is not Kubo. `answer` is given each request's handler."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            answer(self)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield url_of(server.server_port)
        finally:
            server.shutdown()


def reply(request, status, body):
    request.send_response(status)
    request.send_header("Content-Length", str(len(body)))
    request.end_headers()
    request.wfile.write(body)


def as_kubo(seen):
    def answer(request):
        seen.append(request)
        reply(request, 200, b'{"Version": "0", "Repo": "0"}')

    return answer


def self_signed(path):
    """Writes a certificate for loopback with its key, and gives a server's context."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    hosts = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    path.write_bytes(
        draft.add_extension(hosts, False).sign(key, hashes.SHA256()).public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return context


@pytest.fixture
def kubo(endpoints):
    with closing(Kubo(endpoints.ipfs)) as client:
        yield client


@pytest.fixture
def own_daemon(tmp_path):
    """A daemon that the test may end: its URL and its process."""
    daemon = KuboDaemon(tmp_path)
    process = daemon.launch()
    try:
        yield url_of(daemon.wait_until_ready(process)), psutil.Process(process.pid)
    finally:
        process.stop(timeout=0)


@pytest.mark.parametrize("size", [0, 1, CHUNK_BYTES, CHUNK_BYTES + 1, 5 * CHUNK_BYTES])
def test_content_of_exactly_the_limit_comes_back_and_one_byte_more_is_refused(kubo, size):
    content = random.Random(size).randbytes(size)
    assert kubo.fetch(kubo.add(content), size, 30) == content
    with pytest.raises(TooLargeError, match=f"has {size + 1:,} bytes"):
        kubo.fetch(kubo.add(content + b"!"), size, 30)


def test_threads_share_one_client(kubo):
    contents = [three_chunks(seed) for seed in range(100, 116)]
    with ThreadPoolExecutor(8) as pool:
        fetched = pool.map(lambda content: kubo.fetch(kubo.add(content), LIMIT, 30), contents)
        assert list(fetched) == contents


def test_a_cid_that_no_peer_holds_is_unavailable(kubo):
    with pytest.raises(UnavailableError, match=ABSENT):
        kubo.fetch(ABSENT, LIMIT, 2)
    with pytest.raises(UnavailableError, match=ABSENT):
        kubo.pin(ABSENT, 2)


def test_a_file_with_a_missing_block_is_unavailable_but_its_size_is_known(kubo, endpoints):
    cid = add_without_last_block(endpoints.ipfs, three_chunks(1))
    with pytest.raises(UnavailableError):
        kubo.fetch(cid, LIMIT, 2)
    with pytest.raises(TooLargeError):
        kubo.fetch(cid, CHUNK_BYTES, 30)


def test_erasing_takes_what_came_of_a_file_and_spares_what_another_shares(kubo, endpoints):
    content = random.Random("erased").randbytes(4 * CHUNK_BYTES)
    kept = kubo.add(content[CHUNK_BYTES : 2 * CHUNK_BYTES] + b"!")
    cid = api(endpoints.ipfs, "add", content, pin="false", **ADD_PARAMETERS)[0]["Hash"]
    blocks = [line["Ref"] for line in api(endpoints.ipfs, "refs", arg=cid)]
    api(endpoints.ipfs, "block/rm", arg=blocks[0])
    kubo.erase(cid)
    assert list(filter(kubo.has, [cid, *blocks])) == [blocks[1]]
    kubo.erase(kept)
    assert not any(map(kubo.has, [kept, *blocks]))


def test_prefetching_comes_to_the_same_verdicts(kubo, endpoints):
    for content in (b"", b"one chunk", three_chunks(7)):
        kubo.prefetch(kubo.add(content), len(content), 30)
    cid = add_without_last_block(endpoints.ipfs, three_chunks(8))
    with pytest.raises(UnavailableError):
        kubo.prefetch(cid, LIMIT, 1)
    with pytest.raises(TooLargeError):
        kubo.prefetch(cid, CHUNK_BYTES, 30)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"wrap-with-directory": "true"}, "not a file"),
        ({"raw-leaves": "true"}, "parameters"),
        ({"chunker": "size-100000"}, "parameters"),
    ],
)
def test_content_added_in_another_way_is_malformed(kubo, endpoints, options, problem):
    cid = api(endpoints.ipfs, "add", three_chunks(2), **ADD_PARAMETERS | options)[-1]["Hash"]
    with pytest.raises(MalformedError, match=problem):
        kubo.fetch(cid, LIMIT, 30)


@pytest.mark.parametrize(
    "block",
    [
        pytest.param(b"\xff not protobuf", id="noise"),
        pytest.param(b"\x0a\x09\x08\x02\x12\x03abc\x18\x01", id="understates its size"),
    ],
)
def test_a_hand_made_block_is_malformed(kubo, endpoints, block):
    cid = api(endpoints.ipfs, "block/put", block, **{"cid-codec": "dag-pb"})[0]["Key"]
    with pytest.raises(MalformedError):
        kubo.fetch(cid, 2, 30)


def test_only_what_was_added_or_pinned_outlives_its_peer_and_garbage_collection(own_daemon):
    url, _ = own_daemon
    added, pinned, only_read = (three_chunks(seed) for seed in (3, 4, 5))
    with closing(Kubo(url)) as ours:
        ours.add(added)
        with temporary_daemons() as peer, closing(Kubo(peer.ipfs)) as theirs:
            api(url, "swarm/connect", arg=api(peer.ipfs, "id")[0]["Addresses"][0])
            for content in (pinned, only_read):
                assert ours.fetch(theirs.add(content), LIMIT, 30) == content
            ours.pin(cid_of(pinned), 30)
        api(url, "repo/gc")
        for content in (added, pinned):
            assert ours.fetch(cid_of(content), LIMIT, 30) == content
        with pytest.raises(UnavailableError):
            ours.fetch(cid_of(only_read), LIMIT, 2)


@pytest.mark.parametrize("fault", ["kill", "terminate", "suspend"])
@pytest.mark.parametrize("waiting_for", ["root", "last block"])
def test_our_daemon_failing_during_a_fetch_is_not_blamed_on_peers(own_daemon, fault, waiting_for):
    url, process = own_daemon
    cid = ABSENT if waiting_for == "root" else add_without_last_block(url, three_chunks(6))
    with closing(Kubo(url)) as client, ThreadPoolExecutor(1) as pool:
        fetch = pool.submit(client.fetch, cid, LIMIT, 3 if fault == "suspend" else 60)
        while not (api(url, "bitswap/wantlist")[0]["Keys"] or fetch.done()):
            pass
        getattr(process, fault)()
        with pytest.raises(UnreachableError, match=url):
            fetch.result()


def test_a_dead_endpoint_is_named_without_its_credentials(own_daemon, caplog):
    url, process = own_daemon
    caplog.set_level(logging.DEBUG)
    client = Kubo(url.replace("//", "//me:hunter2@"))
    client.check()
    process.kill()
    process.wait()
    for call in (client.check, lambda: client.add(b"x"), lambda: client.pin(ABSENT, 30)):
        with pytest.raises(UnreachableError, match=f"{url} .*fedmerit devnet up") as raised:
            call()
        assert "hunter2" not in str(raised.value) + caplog.text


@pytest.mark.parametrize(
    ("status", "body"), [(200, b"<html>"), (200, b"{}"), (404, b""), (500, b"oops"), (502, b"")]
)
def test_a_server_that_is_not_kubo_is_unreachable(status, body):
    with stand_in(lambda request: reply(request, status, body)) as url:
        client = Kubo(url)
        for call in (client.check, lambda: client.add(b""), lambda: client.fetch(ABSENT, 9, 30)):
            with pytest.raises(UnreachableError, match=url):
                call()


def test_a_reply_that_drips_for_ever_does_not_hold_a_fetch():
    over = threading.Event()

    def drip(request):
        request.wfile.write(b"HTTP/1.1 200 OK\r\nX-Slow: ")
        while not over.wait(0.05):
            request.wfile.write(b"z")

    with stand_in(drip) as url, pytest.raises(UnreachableError, match="in time"):
        Kubo(url).fetch(ABSENT, LIMIT, 0.5)
    over.set()


@pytest.mark.parametrize(
    "start", [b"HTTP/1.1 200 OK\r\n", b"POST /hunter2/api/v0 HTTP/1.1\r\n\r\n"]
)
def test_a_broken_reply_is_neither_blamed_on_peers_nor_quoted(start):
    def answer(request):
        if "/version" in request.path:
            as_kubo([])(request)
        else:
            request.wfile.write(start)

    with stand_in(answer) as url, pytest.raises(UnreachableError) as raised:
        Kubo(url + "/hunter2").pin(ABSENT, 30)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("place", ["trailer", "header", "nowhere"])
def test_an_error_after_a_200_is_an_error(place):
    cid = cid_of(b"an update")

    def answer(request):
        body = json.dumps({"Hash": cid, "Pins": [cid], "Version": "0", "Repo": "0"})
        fails = {} if "/version" in request.path else {place: "X-Stream-Error: no space left\r\n"}
        head = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n"
        head += fails.get("header", "")
        chunks = f"{len(body):x}\r\n{body}\r\n0\r\n{fails.get('trailer', '')}"
        request.wfile.write(f"{head}\r\n{chunks}\r\n".encode())

    with stand_in(answer) as url, closing(Kubo(url)) as kubo:
        if place == "nowhere":
            assert kubo.add(b"an update") == cid
            return
        with pytest.raises(UnreachableError, match=r"could not store.*no space left"):
            kubo.add(b"an update")
        with pytest.raises(UnavailableError):
            kubo.pin(cid, 1)


@pytest.mark.parametrize("is_full", [True, False])
def test_a_full_disk_is_not_blamed_on_peers_but_its_mere_mention_is(is_full):
    def answer(request):
        command = request.path.partition("?")[0].removeprefix("/api/v0/")
        if command == "version" or (command == "add" and not is_full):
            reply(request, 200, b'{"Version": "0", "Repo": "0"}')
        else:
            reply(request, 500, b'{"Message": "write blocks/temp-1: no space left on device"}')

    error, words = (UnreachableError, "is full") if is_full else (UnavailableError, "no IPFS peer")
    with stand_in(answer) as url, closing(Kubo(url)) as kubo:
        calls = [lambda: kubo.fetch(ABSENT, LIMIT, 1.5), lambda: kubo.pin(ABSENT, 1.5)]
        for call in calls + [lambda: kubo.add(b"an update")] * is_full:
            with pytest.raises(error, match=words):
                call()


def test_a_larger_file_gets_longer_to_be_added():
    seen = []
    with stand_in(as_kubo(seen)) as url:
        for size in (0, 10**6):
            with pytest.raises(UnreachableError, match="stored"):
                Kubo(url).add(bytes(size))
    assert [request.path.rpartition("timeout=")[2] for request in seen] == ["120.000s", "122.000s"]


def test_loopback_does_not_go_through_a_proxy(endpoints, monkeypatch):
    with stand_in(lambda request: reply(request, 502, b"")) as proxy:
        monkeypatch.setenv("http_proxy", proxy)
        monkeypatch.setenv("no_proxy", "")
        with closing(Kubo(endpoints.ipfs + "/api/v0/")) as client:
            assert client.add(b"direct") == cid_of(b"direct")


def test_another_host_goes_through_the_proxy_with_each_ones_password(monkeypatch):
    seen = []
    with stand_in(as_kubo(seen)) as proxy:
        monkeypatch.setenv("http_proxy", proxy.replace("//", "//gate:open@"))
        monkeypatch.setenv("no_proxy", "")
        Kubo("http://me:p%40ß@ipfs.invalid:5001/team/").check()
    [request] = seen
    assert request.path.startswith("http://ipfs.invalid:5001/team/api/v0/version?")
    for header, user in {"Authorization": "me:p@ß", "Proxy-Authorization": "gate:open"}.items():
        assert request.headers[header] == f"Basic {base64.b64encode(user.encode()).decode()}"


def test_a_socks_proxy_is_named_as_the_cause_without_its_password(monkeypatch):
    monkeypatch.setenv("http_proxy", "socks5://gate:sesame@127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "")
    with pytest.raises(InputError, match="socks5 proxy") as refusal:
        Kubo("http://ipfs.invalid:5001")
    assert "sesame" not in str(refusal.value)


def test_certificates_may_be_a_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path))
    options = pool_for("https://127.0.0.1").connection_pool_kw
    assert (options["ca_certs"], options["ca_cert_dir"]) == (None, str(tmp_path))


def test_https_needs_a_certificate_that_is_trusted(tmp_path, monkeypatch):
    seen, certificate = [], tmp_path / "server.pem"
    with stand_in(as_kubo(seen), self_signed(certificate)) as url:
        url = url.replace("http", "https")
        with pytest.raises(UnreachableError, match="certificate"):
            Kubo(url, "secret").check()
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        Kubo(url, "secret").check()
    assert [request.headers["Authorization"] for request in seen] == ["Bearer secret"]


def test_a_redirection_is_not_followed():
    seen = []

    def redirect(request):
        request.send_response(307)
        request.send_header("Location", elsewhere + request.path)
        request.end_headers()

    with (
        stand_in(as_kubo(seen)) as elsewhere,
        stand_in(redirect) as url,
        pytest.raises(UnreachableError, match="HTTP 307"),
    ):
        Kubo(url).check()
    assert not seen


def test_calls_in_a_row_share_one_connection(own_daemon):
    url, process = own_daemon
    with closing(Kubo(url)) as client:
        peers = set()
        for seed in range(3):
            client.fetch(client.add(three_chunks(seed)), LIMIT, 30)
            peers |= {one.raddr for one in process.net_connections() if one.raddr}
    assert len(peers) == 1


@pytest.mark.parametrize(
    "url",
    [
        "",
        "127.0.0.1:5001",
        "/ip4/127.0.0.1/tcp/5001",
        "http://",
        "http://127.0.0.1:99999",
        "http://127.0.0.1:-1",
        "http://me:hunter2@127.0.0.1:port",
    ],
)
def test_a_malformed_url_is_bad_input(url):
    with pytest.raises(InputError, match="not an IPFS API URL") as raised:
        Kubo(url)
    assert "hunter2" not in str(raised.value)
