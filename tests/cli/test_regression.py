import numpy as np
import pandas as pd
import pytest


def write(user, labels):
    """Four files of the same kind, whose label is `labels(size)`."""
    random = np.random.default_rng(0)
    for name in "vabc":
        size = random.uniform(30, 150, 120).round(1)
        table = pd.DataFrame({"size": size, "floor": random.integers(6, size=120)})
        table.assign(y=labels(size)).to_csv(user.folder / f"{name}.csv", index=False)


def test_a_number_is_recognised_learned_and_predicted_in_its_own_unit(newcomer):
    write(newcomer, lambda size: 50_000 + 3000 * size)
    assert "taken for a number" in newcomer.ok("task", "init", "v.csv", "--label", "y").err
    flags = ("--rounds", 4, "--out", "model")
    summary = newcomer.json("simulate", "task.toml", "a.csv", "b.csv", *flags)
    assert (summary["accuracy"], summary["f1"], summary["auc"]) == (None, None, None)
    truth = pd.read_csv(newcomer.folder / "v.csv").y
    errors = newcomer.json("predict", "model", "v.csv")["predictions"] - truth
    assert summary["rmse"] == pytest.approx((errors**2).mean() ** 0.5, abs=5)
    assert summary["rmse"] < truth.std() / 20

    (newcomer.folder / "cents.csv").write_text("size,floor,y\n80,1,290000\n90,2,3200000000\n")
    message = newcomer.refused(2, "simulate", "task.toml", "a.csv", "cents.csv")
    assert "cents.csv, line 3" in message


def test_a_flag_says_which_is_meant_where_it_could_be_either(newcomer):
    write(newcomer, lambda size: (size // 30).astype(int))
    init = ("task", "init", "v.csv", "--label", "y", "--force")
    assert "pass --regression" in newcomer.ok(*init).err
    assert "\nclasses = " in (newcomer.folder / "task.toml").read_text()
    newcomer.ok(*init, "--regression")
    assert "\ntarget = " in (newcomer.folder / "task.toml").read_text()
    assert "predicts classes" in newcomer.refused(2, *init, "--regression", "--model", "rules")


def test_a_rare_class_is_pointed_out(newcomer):
    init = ("task", "init", "v.csv", "--label", "y", "--force")
    write(newcomer, lambda size: np.where(size > 140, "huge", "usual"))
    assert "'huge' is rare" in newcomer.ok(*init).err
    write(newcomer, lambda size: np.where(size > 100, "large", "usual"))
    assert "rare" not in newcomer.ok(*init).err
