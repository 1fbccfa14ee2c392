"""A machine with no internet, no Node and no compiler."""

import json
import sys
from urllib.parse import urlsplit

from fedmerit.chain.connection import Chain

# Python reports every look-up, connection and new program to an audit hook before it happens.
GUARDED = """
import os, sys

def guard(event, details):
    if event == "socket.connect":
        allowed = details[1][:2] in [("127.0.0.1", int(port)) for port in PORTS]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        allowed = details[0] == "127.0.0.1"
    else:
        allowed = event not in ("socket.sendto", "subprocess.Popen", "os.system", "os.exec")
    if not allowed:
        print("Stopped:", event, details, file=sys.stderr, flush=True)
        os._exit(99)

PORTS = os.environ["PORTS"].split()
sys.addaudithook(guard)
import fedmerit
from fedmerit.cli import main
main()
"""


def test_import_help_and_deploy_reach_only_the_given_endpoints(newcomer, endpoints):
    def offline(*arguments, reachable=()):
        ports = " ".join(str(urlsplit(url).port) for url in reachable)
        return newcomer.spawn(sys.executable, "-c", GUARDED, *arguments, PATH="", PORTS=ports)

    helped = offline("--help")
    assert (helped.code, "deploy" in helped.out) == (0, True), helped.err

    address = newcomer.json("key", "new", "mine", "--no-password")["address"]
    Chain(endpoints.rpc).request("anvil_setBalance", address, hex(10**18))
    deploy = ("deploy", "--rpc", endpoints.rpc, "--ipfs", endpoints.ipfs, "--key", "mine", "--json")
    assert offline(*deploy).code == 99  # the guard works
    deployed = offline(*deploy, reachable=(endpoints.rpc, endpoints.ipfs))
    assert deployed.code == 0, deployed.err
    factory = json.loads(deployed.out)["factory"]
    assert Chain(endpoints.rpc).request("eth_getCode", factory, "latest") != "0x"
