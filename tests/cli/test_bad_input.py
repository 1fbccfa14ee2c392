import pytest


@pytest.fixture(scope="module")
def task(sponsor):
    header, *rows = (sponsor.folder / "digits/north.csv").read_text().splitlines()
    files = {
        "no_column.csv": [line.partition(",")[2] for line in [header, *rows]],
        "odd_label.csv": [header, *rows, rows[0].rpartition(",")[0] + ",eleven"],
        "no_rows.csv": [header],
        "empty.csv": [],
    }
    for name, lines in files.items():
        (sponsor.folder / name).write_text("\n".join(lines))
    for name in ("no_tokens", "no_gas"):
        sponsor.ok("key", "new", name, "--no-password")
    sponsor.ok("fund", "no_tokens", "--tokens", 0)
    sponsor.ok("fund", "no_gas", "--coins", 0)
    return sponsor.create_task()


@pytest.fixture(autouse=True)
def _nothing_is_locked(sponsor, task):
    def state():
        keys = ("initiator", "member1", "no_tokens", "no_gas")
        return sponsor.json("task", "list"), [sponsor.json("balance", key) for key in keys]

    before = state()
    yield
    assert state() == before


@pytest.fixture
def join(task):
    """Later flags replace these."""
    return ("node", "run", "--task", task, "--key", "member1", "--data", "digits/north.csv")


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ("no_column.csv", "pixel_0_0"),
        ("odd_label.csv", "eleven"),
        ("no_rows.csv", "no rows"),
        ("empty.csv", "is empty"),
        ("typo.csv", "does not exist"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(sponsor, join, file, cause):
    spec = sponsor.edit_task_file("bad.toml", validation=file)
    run = ("run", "task.toml", "digits/north.csv", file)
    for command in ((*join, "--data", file), run, ("task", "create", spec)):
        message = sponsor.refused(2, *command)
        assert file in message
        assert cause in message


def test_a_wrong_address_is_named(sponsor, join, task):
    token, account = sponsor.json("devnet", "status")["token"], sponsor.json("balance")["address"]
    for address in ("0x123", task[2:], token, account):
        assert address in sponsor.refused(2, *join, "--task", address)
        assert address in sponsor.refused(2, "contributions", address)
    assert account in sponsor.refused(2, "task", "create", "task.toml", "--token", account)
    assert token in sponsor.refused(2, "task", "create", "task.toml", "--factory", token)


@pytest.mark.parametrize(("flag", "service"), [("--rpc", "RPC"), ("--ipfs", "IPFS")])
def test_a_dead_endpoint_is_named(sponsor, join, dead_url, flag, service):
    for command in (join, ("task", "create", "task.toml")):
        message = sponsor.refused(1, *command, flag, dead_url)
        assert dead_url in message
        assert service in message


@pytest.mark.parametrize(("key", "cause"), [("no_tokens", "too few tokens"), ("no_gas", "for gas")])
def test_a_key_without_funds_is_told_how_to_get_them(sponsor, join, key, cause):
    address = sponsor.json("key", "address", key)["address"]
    for command in (join, ("task", "create", "task.toml")):
        message = sponsor.refused(1, *command, "--key", key)
        assert cause in message
        assert f"fedmerit fund {address}" in message


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--name", "n" * 65),
        ("--name", "caf\udce9"),
        ("--provenance", "p" * 2001),
        ("--provenance", "caf\udce9"),
        ("--key", "nobody"),
    ],
    ids=["long name", "latin-1 name", "long provenance", "latin-1 provenance", "unknown key"],
)
def test_a_bad_flag_of_a_node_is_named(sponsor, join, flag, value):
    assert flag.removeprefix("--") in sponsor.refused(2, *join, flag, value)


def test_a_federation_of_one_is_refused(sponsor):
    assert "at least 2 files" in sponsor.refused(2, "run", "task.toml", "digits/north.csv")


def test_a_gift_that_the_faucet_cannot_cover_sends_nothing(sponsor):
    assert "--coins" in sponsor.refused(1, "fund", "member1", "--coins", "1e9")
