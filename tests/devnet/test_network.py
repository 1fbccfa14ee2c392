import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import psutil
import pytest

from fedmerit.devnet.network import Devnet, DevnetRecord, temporary_daemons
from fedmerit.devnet.process import Process
from fedmerit.errors import FedmeritError
from fedmerit.ipfs.kubo import Kubo

HOLD_DAEMONS = """
import time
from fedmerit.devnet.network import temporary_daemons
with temporary_daemons():
    print("ready", flush=True)
    time.sleep(300)
"""


def rpc(endpoints, method, *params):
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return httpx.post(endpoints.rpc, json=request, trust_env=False, verify=False).json()["result"]


def mine(endpoints):
    rpc(endpoints, "evm_mine")
    return rpc(endpoints, "eth_getBlockByNumber", "latest", False)


def recorded(devnet):
    return DevnetRecord.from_bytes((devnet.folder / "daemons.json").read_bytes()).processes


def port_of(url):
    return httpx.URL(url).port


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def devnet(tmp_path):
    network = Devnet(tmp_path / "not yet made" / "devnet")
    yield network
    network.stop()


def test_temporary_daemons_hold_only_loopback_sockets_and_leave_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    earlier = set(psutil.Process().children())
    with temporary_daemons() as endpoints, closing(Kubo(endpoints.ipfs)) as kubo:
        kubo.add(b"something to announce")
        assert int(mine(endpoints)["number"], 16) == 1
        started = set(psutil.Process().children()) - earlier
        sockets = [held for process in started for held in process.net_connections("inet")]
        addresses = {address for held in sockets for address in (held.laddr, held.raddr) if address}
        assert {address.ip for address in addresses} == {"127.0.0.1"}
        assert {port_of(endpoints.rpc), port_of(endpoints.ipfs)} <= {a.port for a in addresses}
    assert not any(process.is_running() for process in started)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_temporary_daemons_go_when_their_parent_gets_a_signal(tmp_path, ending):
    with subprocess.Popen(
        [sys.executable, "-c", HOLD_DAEMONS],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        # A shell's background jobs ignore SIGINT, and their children would inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as parent:
        assert parent.stdout.readline() == b"ready\n"
        children = psutil.Process(parent.pid).children()
        assert len(children) >= 2
        assert list(tmp_path.iterdir())
        parent.send_signal(ending)
    if ending == signal.SIGKILL:
        for _ in range(300):
            if not all(map(has_ended, children)):
                psutil.wait_procs(children, timeout=0.1)
    assert all(map(has_ended, children))
    assert not list(tmp_path.iterdir())


def test_a_restart_keeps_the_chain_the_models_the_ports_and_the_clock(devnet):
    assert devnet.running() is None
    assert not devnet.stop()
    endpoints = devnet.start()
    assert devnet.start() == devnet.running() == endpoints
    with closing(Kubo(endpoints.ipfs)) as kubo:
        cid = kubo.add(b"a model")
        sender, receiver, *_ = rpc(endpoints, "eth_accounts")
        sent = rpc(endpoints, "eth_sendTransaction", {"from": sender, "to": receiver})
        rpc(endpoints, "evm_increaseTime", 86_400)
        before = mine(endpoints)

        assert devnet.stop()
        assert devnet.running() is None
        assert Devnet(devnet.folder).start() == endpoints
        assert kubo.fetch(cid, 100, 30) == b"a model"
    after = mine(endpoints)
    assert after["parentHash"] == before["hash"]
    assert 0 <= int(after["timestamp"], 16) - int(before["timestamp"], 16) < 86_400
    assert rpc(endpoints, "eth_getTransactionReceipt", sent)["status"] == "0x1"


@pytest.mark.parametrize(("dies", "lives"), [("anvil", "kubo"), ("kubo", "anvil")])
def test_start_replaces_only_the_daemon_that_died(devnet, dies, lives):
    endpoints = devnet.start()
    before = recorded(devnet)
    os.kill(before[dies].pid, signal.SIGKILL)
    assert before[dies].wait(30)
    assert devnet.running() is None
    assert devnet.start() == endpoints
    assert recorded(devnet)[lives] == before[lives]
    assert recorded(devnet)[dies].alive()


def test_a_port_that_was_taken_meanwhile_is_given_up(devnet):
    first = devnet.start()
    devnet.stop()
    with socket.create_server(("127.0.0.1", port_of(first.rpc))):
        second = devnet.start()
    assert second.rpc != first.rpc
    assert second.ipfs == first.ipfs


def test_two_starts_at_once_give_one_devnet(devnet):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: Devnet(devnet.folder).start(), range(2))
    assert first == second


def test_erase_forgets_the_chain(devnet):
    mine(devnet.start())
    processes = recorded(devnet).values()
    assert all(log.exists() for log in devnet.logs.values())
    devnet.erase()
    assert not devnet.folder.exists()
    assert not any(process.alive() for process in processes)
    assert rpc(devnet.start(), "eth_blockNumber") == "0x0"


def test_stop_spares_a_stranger_that_has_the_recorded_pid(devnet, tmp_path):
    stranger = Process.spawn(["sleep", "300"], tmp_path / "log", group=None)
    try:
        earlier = Process(pid=stranger.pid, created=stranger.created - 1)
        devnet.folder.mkdir(parents=True)
        record = DevnetRecord(processes={"anvil": earlier, "kubo": earlier}, ready=True)
        (devnet.folder / "daemons.json").write_bytes(record.to_bytes())
        assert devnet.running() is None
        assert not devnet.stop()
        assert stranger.alive()
    finally:
        stranger.stop()


def test_a_failed_start_quotes_the_log_and_leaves_nothing_running(devnet):
    devnet.folder.mkdir(parents=True)
    (devnet.folder / "chain.json").write_text('{"accounts": "of no chain"}')
    with pytest.raises(FedmeritError, match=r"(?s)anvil stopped while starting.*chain\.json"):
        devnet.start()
    assert [process.alive() for process in recorded(devnet).values()] == [False, False]


def test_a_chain_that_never_started_does_not_bind_the_devnet(devnet, monkeypatch):
    monkeypatch.setenv("FEDMERIT_GANACHE", shutil.which("false"))
    with pytest.raises(FedmeritError, match="ganache stopped while starting"):
        devnet.start("ganache")
    assert devnet.start("anvil") == devnet.running()


def test_a_program_that_is_not_kubo_is_reported(devnet, monkeypatch):
    monkeypatch.setenv("FEDMERIT_KUBO", shutil.which("false"))
    with pytest.raises(FedmeritError, match="kubo could not create its repository"):
        devnet.start()


def test_a_record_of_another_format_is_named(tmp_path):
    (tmp_path / "daemons.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(FedmeritError, match=r"daemons\.json.*format"):
        Devnet(tmp_path).running()
