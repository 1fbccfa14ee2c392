"""`task create` on a chain whose tokens have value."""

import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import fedmerit
from fedmerit.chain.sender import UnknownOutcomeError
from fedmerit.chain.task import Factory
from fedmerit.errors import InputError
from fedmerit.tasks import creation
from fedmerit.tasks.consent import timing
from tests.support.proxy import error, proxied


def pins(world):
    listed = httpx.post(f"{world.ipfs}/api/v0/pin/ls?type=recursive", trust_env=False, verify=False)
    return listed.json().get("Keys", {}).keys()


def tokens(world):
    return int(world.sponsor.json("balance")["tokens"])


def refusal(world, file, *flags):
    """The message, once it is clear that nothing left the machine."""
    before = world.sponsor.sent, pins(world)
    message = world.sponsor.refused(2, "task", "create", file, *flags)
    assert (world.sponsor.sent, pins(world)) == before
    return message


def test_an_unedited_task_is_refused_until_it_is_called_public_and_open(world):
    file = world.task_file(closed=False)
    message = refusal(world, file)
    assert "add --public and --open" in message
    assert "--member" in message
    assert "add --open." in refusal(world, file, "--public")
    assert "add --public." in refusal(world, file, "--open")
    created = world.sponsor.ok("task", "create", file, "--public", "--open")
    assert created.err.index("anyone may join") < created.err.index("Escrowed")


def test_an_allow_list_closes_a_task_and_does_not_hide_it(world):
    file = world.sponsor.folder / world.task_file(closed=False)
    allowed = json.dumps([member.address for member in world.members])
    file.write_text(file.read_text().replace("[members]", f"[members]\nallow = {allowed}"))
    assert "add --public." in refusal(world, file)
    world.create(file, "--public")


def test_cards_make_a_task_that_needs_no_flag_and_has_a_review(world):
    terms = world.create(world.task_file()).terms
    assert (terms.max_members, terms.min_verifiers, terms.min_review >= 120) == (3, 3, True)
    assert any(terms.allow_list)


@pytest.mark.parametrize(
    ("values", "key"),
    [
        ({"min_review": 0}, "deadlines.min_review"),
        ({"train": 1}, "deadlines.train"),
        ({"join": 2}, "deadlines.join"),
        ({"judge": 3}, "deadlines.judge"),
        ({"stake": 0}, "money.stake"),
        ({"budget": 0.001}, "money.budget"),
        ({"join": 100, "expiry": 100_000}, "deadlines.expiry must be at least"),
        ({"seal_share": 0.009}, "money.seal_share"),
        ({"sink": "0x" + "7" * 40}, "money.sink"),
    ],
)
def test_no_flag_lets_through_terms_that_protect_nobody(world, values, key):
    assert key in refusal(world, world.task_file(**values), "--public", "--open")


def test_two_members_are_told_how_to_add_a_verifier(world):
    message = refusal(world, world.task_file(), "--members", 2)
    assert "needs 3 verifiers" in message
    assert "--role verify" in message


def test_a_validation_set_of_a_few_rows_is_refused(world):
    rows = (world.sponsor.folder / "validation.csv").read_text().splitlines()
    (world.sponsor.folder / "few.csv").write_text("\n".join(rows[:30]))
    init = ("task", "init", "few.csv", "--label", "outcome", "-o", "few.toml")
    assert "chance will decide" in world.sponsor.ok(*init).err
    assert "29 row(s)" in refusal(world, "few.toml", "--public", "--open")


def test_every_group_of_openings_needs_a_round(world):
    file = world.task_file(closed=False, trainers=3)
    flags = ("--public", "--open", "--rounds", 2, "--members")
    assert "rounds.count must be at least 3" in refusal(world, file, *flags, 129)
    world.create(file, *flags, 128)


def test_python_goes_through_the_same_gate(world, monkeypatch):
    monkeypatch.setenv("FEDMERIT_HOME", world.sponsor.env["FEDMERIT_HOME"])
    file = world.sponsor.folder / world.task_file(closed=False)
    with pytest.raises(InputError, match="--public and --open"):
        fedmerit.create_task(file)
    agreed = {"public": True, "open": True, "reuse_validation": True}
    task = fedmerit.create_task(file, **agreed)
    assert task.reference == fedmerit.create_task(file, **agreed).reference


def test_deadlines_grow_with_the_work_and_a_short_one_is_refused(world, monkeypatch):
    quick = world.create(world.task_file()).terms
    monkeypatch.setattr(timing, "_timed", lambda work: 100.0)
    slow = world.create(world.task_file(expiry=10**9)).terms
    assert slow.judge_time > 10 * quick.judge_time
    assert slow.train_time > 10 * quick.train_time
    hasty = world.task_file(judge=1800, expiry=10**9)
    assert "deadlines.judge must be at least" in refusal(world, hasty)


def test_a_second_run_prints_the_task_that_exists(world):
    file, before = world.task_file(), tokens(world)
    first, second = (world.sponsor.json("task", "create", file) for _ in range(2))
    assert (first["created"], second["created"], second["task"]) == (True, False, first["task"])
    assert world.sponsor.ok("task", "create", file).out == f"{first['task']}\n"
    assert tokens(world) == before - 1000

    assert world.create(file, "--again").address != first["task"]
    other = world.create(file, "--budget", 500)
    assert tokens(world) == before - 2500
    world.sponsor.ok("task", "cancel", other.address)
    assert world.create(file, "--budget", 500).address != other.address


def test_a_validation_set_is_not_sealed_twice_unasked(world):
    first, before = world.task_file(), tokens(world)
    assert "keys are handed over" in world.sponsor.ok("task", "create", first).err
    world.sponsor.ok("task", "create", first, reuses=False)
    outcome = world.sponsor.call("task", "create", world.task_file(), reuses=False)
    assert (outcome.code, tokens(world)) == (2, before - 1000)
    assert "add --reuse-validation" in outcome.err


def test_a_run_that_was_killed_after_its_escrow_is_found_again(world, monkeypatch):
    file, before, create = world.task_file(), tokens(world), Factory.create

    def killed(*arguments):
        create(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(creation.Factory, "create", killed)
        assert world.sponsor.call("task", "create", file).code != 0
    assert not world.sponsor.json("task", "create", file)["created"]
    assert tokens(world) == before - 1000


def test_another_task_at_the_recorded_address_is_not_taken_for_this_one(world):
    chain, file = world.sponsor.chain, world.task_file()
    before = chain.request("evm_snapshot")
    lost = world.create(file)
    chain.request("evm_revert", before)
    assert world.create(world.task_file(budget=700)).address == lost.address
    again = world.sponsor.json("task", "create", file)
    assert again["created"]
    assert again["task"] != lost.address


def test_an_escrow_in_doubt_says_that_a_second_run_is_safe(world, monkeypatch):
    file, before, create = world.task_file(), tokens(world), Factory.create

    def unanswered(*arguments):
        create(*arguments)
        raise UnknownOutcomeError("The chain serves no receipt.", "Do not repeat the command.")

    with monkeypatch.context() as patch:
        patch.setattr(creation.Factory, "create", unanswered)
        shown = world.sponsor.call("task", "create", file, "--again").err
    assert "serves no receipt. The budget may have been escrowed" in shown
    assert "same command without --again" in shown
    assert not world.sponsor.json("task", "create", file)["created"]
    assert tokens(world) == before - 1000


def test_runs_at_once_escrow_each_task_once(world):
    one, other, before = world.task_file(), world.task_file(), tokens(world)
    with ThreadPoolExecutor() as pool:
        runs = pool.map(
            lambda file: world.sponsor.spawn(
                "fedmerit", "task", "create", file, "--reuse-validation"
            ),
            [one, one, other],
        )
    first, second, third = runs = list(runs)
    assert [run.code for run in runs] == [0] * 3, [run.err for run in runs]
    assert first.out == second.out != third.out
    assert tokens(world) == before - 2000


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_the_address_is_printed_though_the_endpoint_fails_after_the_escrow(world, flags):
    factory = Factory.at(world.sponsor.chain, world.contracts["factory"])
    count, file = len(factory.tasks()), world.task_file()

    def answer(request, ask):
        if request["method"] == "eth_call" and factory.read("taskCount") > count:
            return error("the plan's quota is used up", -32601)
        return None

    with proxied(world.rpc) as proxy:
        proxy.answer = answer
        outcome = world.sponsor.call("task", "create", file, "--rpc", proxy.url, *flags)
    assert "costs are not shown" in outcome.err
    assert factory.tasks()[count].address in outcome.out
