"""Asking a dashboard, and what its tasks' users wrote."""

import time

import httpx
from markupsafe import Markup

from tests.support.sheets import HOSTILE

NAMES = HOSTILE[1:5]
ALIKE = [f"University Hospital of the North, site {site}" for site in "ABCDE"]
TITLE = HOSTILE[5] + HOSTILE[0]
REASON = '=HYPERLINK("x")<script>alert(2)</script>'
_TIMEOUT_SECONDS = 120


class Site(httpx.Client):
    def __init__(self, link):
        url, _, login = link.partition("?")
        super().__init__(base_url=url, trust_env=False, verify=False, timeout=_TIMEOUT_SECONDS)
        self.url, self.link = url.removesuffix("/"), link
        if login:
            self.cookies.update(httpx.get(link, trust_env=False, verify=False).cookies)

    def until(self, path, condition):
        """The first reply of a JSON route that meets it. The index reads in the background."""
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while not condition(reply := self.get(f"/api/v1{path}").json()):
            assert time.monotonic() < deadline, reply
            time.sleep(0.1)
        return reply

    def settled(self, path, *kinds):
        """Its data, once the notices are of just these kinds."""
        reply = self.until(path, lambda one: {n["kind"] for n in one["notices"]} == set(kinds))
        return reply["data"]

    def page(self, path):
        """A page's text once it is complete, with no markup."""
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while (reply := self.get(path)).status_code == 503 or "notice reading" in reply.text:
            assert time.monotonic() < deadline, reply.text
            time.sleep(0.1)
        assert reply.status_code == 200, reply.text
        return Markup(reply.text.partition("</head>")[2]).striptags()


def home(federation):
    return f"/tasks/{federation.task.address}"


def evaluation(**gains):
    """A result of `evaluate` with these gains in Brier score, each with its interval."""
    keys, score = ("value", "low", "high"), {"brier": {"value": 0.1, "low": 0.05, "high": 0.2}}
    return {
        "rows_scored": 24,
        "trained_on": "yes",
        "notes": [REASON],
        "measure": "brier",
        "models": dict.fromkeys(("alone", "shared", "adapted"), score),
        "gain": {name: {"brier": dict(zip(keys, one, strict=True))} for name, one in gains.items()},
    }
