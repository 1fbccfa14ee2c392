import hashlib
import io
import logging
import os
import socket
import subprocess
import sys
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from fedmerit.devnet import tools
from fedmerit.errors import FedmeritError, InputError

PROGRAM = b"\x7fELF stands in for a program"


def program(path, content=PROGRAM):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    path.chmod(0o755)
    return path


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """A machine that has none of the programs."""
    for name in ("FEDMERIT_ANVIL", "FEDMERIT_GANACHE", "FEDMERIT_KUBO"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", f"{tmp_path / 'first'}{os.pathsep}{tmp_path / 'second'}")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tools.platformdirs.user_cache_path("fedmerit")


@pytest.fixture
def registry(monkeypatch):
    """Serves `registry.archive` on loopback, and lists the paths asked for."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        member = tarfile.TarInfo("package/bin/anvil")
        member.size = len(PROGRAM)
        tar.addfile(member, io.BytesIO(PROGRAM))

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(server.archive)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.archive, server.asked = buffer.getvalue(), []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("npm_config_registry", f"http://127.0.0.1:{server.server_port}/npm/")
        yield server
        server.shutdown()


def test_the_setting_comes_first_then_path_then_the_cache(tmp_path, cache, monkeypatch):
    cached = program(cache / f"anvil-{tools.ANVIL_VERSION}" / "anvil")
    program(tmp_path / "first" / "anvil", b"#!/usr/bin/env node\n")
    assert tools.find_anvil() == cached
    on_path = program(tmp_path / "second" / "anvil")
    assert tools.find_anvil() == on_path
    chosen = program(tmp_path / "mine")
    monkeypatch.setenv("FEDMERIT_ANVIL", str(chosen))
    assert tools.find_anvil() == chosen


def test_ganache_is_a_script_and_is_found_in_the_same_order(tmp_path, cache, monkeypatch):
    script = b"#!/usr/bin/env node\n"
    program(tmp_path / "first" / "node")
    installed = cache / f"ganache-{tools.GANACHE_VERSION}" / "ganache"
    cached = program(installed / "node_modules/.bin/ganache", script)
    assert tools.find_ganache() == cached
    on_path = program(tmp_path / "second" / "ganache", script)
    assert tools.find_ganache() == on_path
    monkeypatch.setenv("FEDMERIT_GANACHE", str(program(tmp_path / "mine", script)))
    assert tools.find_ganache() == tmp_path / "mine"


def test_ganache_says_what_keeps_it_from_being_installed(tmp_path, cache):
    with pytest.raises(FedmeritError, match="no `node` on PATH"):
        tools.find_ganache()
    program(tmp_path / "first" / "node")
    with pytest.raises(FedmeritError, match=r"npm.*is not on PATH"):
        tools.find_ganache()
    npm = tmp_path / "first" / "npm"
    program(npm, b"#!/bin/sh\necho 'npm error code ENOTFOUND' >&2; exit 1")
    with pytest.raises(FedmeritError, match=r"ENOTFOUND.*FEDMERIT_GANACHE"):
        tools.find_ganache()
    lock = b"""{"packages": {"node_modules/ganache": {"integrity": "sha512-other"}}}"""
    program(npm, b"#!/bin/sh\necho '%s' > ${3#--prefix=}/package-lock.json" % lock)
    with pytest.raises(FedmeritError, match="pinned SHA-512"):
        tools.find_ganache()
    assert not list(cache.rglob("ganache"))


def test_a_setting_that_names_no_program_is_bad_input(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDMERIT_KUBO", str(tmp_path / "typo"))
    with pytest.raises(InputError, match=r"FEDMERIT_KUBO.*typo"):
        tools.find_kubo()


def test_runs_that_install_at_once_fetch_once_and_say_so(registry, monkeypatch, caplog):
    digest = hashlib.sha256(registry.archive).hexdigest()
    monkeypatch.setattr(tools, "ANVIL_SHA256", dict.fromkeys(tools.ANVIL_SHA256, digest))
    caplog.set_level(logging.INFO)
    with ThreadPoolExecutor(4) as pool:
        (installed,) = set(pool.map(lambda _: tools.find_anvil(), range(4)))
    assert installed.read_bytes() == PROGRAM
    assert os.access(installed, os.X_OK)
    (path,) = registry.asked
    assert path.startswith("/npm/@foundry-rs/anvil-")
    assert f"Fetching Anvil {tools.ANVIL_VERSION}" in caplog.text


def test_an_archive_with_another_hash_is_not_installed(registry, cache):
    with pytest.raises(FedmeritError, match="pinned SHA-256"):
        tools.find_anvil()
    assert not list(cache.rglob("anvil"))


@pytest.mark.parametrize(
    ("find", "setting"), [("find_anvil", "FEDMERIT_ANVIL"), ("find_kubo", "FEDMERIT_KUBO")]
)
def test_offline_the_message_says_how_to_supply_the_program(find, setting):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{refusing.getsockname()[1]}"
        offline = dict.fromkeys(("https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY"), proxy)
        result = subprocess.run(
            [sys.executable, "-c", f"from fedmerit.devnet import tools; tools.{find}()"],
            env=os.environ | offline | {"NO_PROXY": "", "no_proxy": ""},
            capture_output=True,
            text=True,
        )
    message = result.stderr.splitlines()[-1]
    assert "FedmeritError: Could not install" in message
    assert setting in message
