import json
import os
import signal
from fractions import Fraction
from types import SimpleNamespace

import psutil
import pytest

from tests.cli.conftest import User
from tests.dashboard.visiting import Site


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """Has printed its result, and still serves. Its browser only notes the URL."""
    user = User(tmp_path_factory.mktemp("newcomer"))
    command = ("fedmerit", "demo", "--dashboard", "--json")
    with user.process(*command, BROWSER="sh -c 'echo $0 > opened' %s") as process:
        line = process.stdout.readline()
        assert line, process.stderr.read()
        opened = (user.folder / "opened").read_text().strip()
        yield SimpleNamespace(process=process, result=json.loads(line), opened=opened)
        process.terminate()
        process.wait()


def test_the_demo_learns_the_digits_and_does_not_pay_for_shuffled_labels(demo):
    result = demo.result
    keys = "task rounds budget refunded gas_per_round seconds_per_round members"
    assert set(result) == {*keys.split(), "accuracy", "f1", "auc", "rmse", "loss"}
    assert 0.93 <= result["accuracy"] <= 1
    members = result["members"]
    assert len(members) >= 6
    assert all(set(m) == {"name", "address", "contribution", "reward", "fees"} for m in members)

    amounts = [result["refunded"], *(m[key] for m in members for key in ("reward", "fees"))]
    assert all(isinstance(amount, str) for amount in [*amounts, result["budget"]])
    assert sum(map(Fraction, amounts)) == Fraction(result["budget"])
    honest = {m["name"]: Fraction(m["reward"]) for m in members}
    shuffled = honest.pop("shuffled")
    assert shuffled < sum(honest.values()) / len(honest) / 20


def test_it_opens_its_task_in_the_dashboard_and_serves_that_until_ctrl_c(demo):
    url, _, task = demo.opened.partition("/tasks/")
    assert task == demo.result["task"]
    with Site(url) as site:
        members = site.settled(f"/tasks/{task}/members")["members"]
    assert [one["reward"] for one in members] == [one["reward"] for one in demo.result["members"]]
    assert {one["owed"] for one in members} == {"0"}

    children = psutil.Process(demo.process.pid).children(recursive=True)
    os.killpg(demo.process.pid, signal.SIGINT)
    assert demo.process.wait() == 0
    assert psutil.wait_procs(children, timeout=30)[1] == []
