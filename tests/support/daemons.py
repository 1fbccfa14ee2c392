"""Further Kubo daemons on loopback, for when it matters who has which file."""

from contextlib import contextmanager

import httpx

from fedmerit.devnet.daemons import KuboDaemon, url_of


def api(url, command, **params):
    reply = httpx.post(
        f"{url}/api/v0/{command}", params=params, trust_env=False, verify=False, timeout=60
    )
    return reply.raise_for_status()


@contextmanager
def daemon_in(folder):
    folder.mkdir()
    daemon = KuboDaemon(folder)
    process = daemon.launch()
    try:
        yield url_of(daemon.wait_until_ready(process))
    finally:
        process.stop(timeout=0)


def address_of(url):
    return api(url, "id").json()["Addresses"][0]


def connect(url, peer):
    api(url, "swarm/connect", arg=address_of(peer))


def are_connected(url, other):
    peers = api(url, "swarm/peers").json()["Peers"] or ()
    return url == other or api(other, "id").json()["ID"] in {peer["Peer"] for peer in peers}
