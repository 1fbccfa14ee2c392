import csv
import re
from contextlib import ExitStack
from decimal import Decimal
from pathlib import Path

README = Path(__file__).parents[2] / "README.md"


def test_the_steps_work_as_written_with_each_node_in_its_own_process(newcomer, forking):
    section = README.read_text().split("## Step by step\n")[1].split("\n## ")[0]
    opening, joining, closing = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)

    opened = newcomer.spawn("bash", "-ec", opening)
    assert opened.code == 0, opened.err
    task = opened.out.splitlines()[-1]

    with ExitStack() as stack:
        nodes = [
            stack.enter_context(newcomer.process("bash", "-c", line, TASK=task))
            for line in joining.splitlines()
        ]
        assert len(nodes) == 3
        for node in nodes:
            _, err = node.communicate()
            assert node.returncode == 0, err
            assert "The task is complete" in err

    members = {row["name"]: row for row in newcomer.json("contributions", task)["members"]}
    pay = {name: Decimal(row["reward"]) for name, row in members.items()}
    assert pay["member3"] < min(pay["member1"], pay["member2"]) / 20
    before = Decimal(newcomer.json("balance", "member1")["tokens"])

    closed = newcomer.spawn("bash", "-ec", closing, TASK=task)
    assert closed.code == 0, closed.err
    assert "The task is complete." in closed.out
    predictions = closed.out.split("prediction\n")[1].splitlines()
    with (newcomer.folder / "digits/held_out.csv").open() as file:
        labels = [row["digit"] for row in csv.DictReader(file)]
    assert sum(a == b for a, b in zip(predictions, labels, strict=True)) > 0.9 * len(labels)
    assert newcomer.call("devnet", "status").code == 1

    # The next start still has the task, the withdrawal and the model.
    newcomer.ok("devnet", "up")
    (listed,) = newcomer.json("task", "list")["tasks"]
    assert (listed["task"], listed["state"]) == (task, "completed")
    owed = pay["member1"] + Decimal(members["member1"]["fees"]) + Decimal(listed["stake"])
    assert Decimal(newcomer.json("balance", "member1")["tokens"]) == before + owed
    assert newcomer.json("withdraw", task, "--key", "member1")["withdrawn"] == "0"
    assert newcomer.json("model", "export", task, "-o", "again")["rounds"] == listed["rounds"]
