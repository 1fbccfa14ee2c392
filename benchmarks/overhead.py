"""What the chain adds to a round, and what scoring, checking and paying add to plain FedAvg.

Five members train on MNIST. A round's time is the mean of all rounds but the first, which holds
the start-up and the opening game. A shared machine's speed drifts, so the sides take turns, and the
median turn counts.
"""

import json
import os
import pickle
import subprocess
import sys
import sysconfig
import tempfile
import time
from contextlib import ExitStack, closing
from itertools import product
from pathlib import Path
from statistics import median

from benchmarks.harness import data_file
from benchmarks.mnist_task import mnist_task
from benchmarks.peers import ENVIRONMENTS, python_with
from fedmerit.api.federation import members_of
from fedmerit.api.running import run_federation
from fedmerit.data.load import load_rows
from fedmerit.learning.family import first_model
from fedmerit.simulation.engine import simulate
from fedmerit.simulation.members import SimulatedMember
from fedmerit.tasks.creation import Draft
from fedmerit.workers import workers_for

MEMBERS = 5
SHORTEST_SECONDS = 5
TURNS = 3
FLOWER = "flwr==1.42.0"
MODELS = {"cnn": ({}, 5), "mlp": ({"model.hidden": [128]}, 20)}
"""Changes to the drafted task, and rounds. The first is what `task init` chooses for MNIST."""
ROOT = Path(__file__).parents[1]
EARLIER = "d826393"
"""The last commit before rounds were tuned."""
BOTH_ROUNDS = """
import json, pathlib, sys, tempfile, types
from benchmarks import overhead, peers

data, environments, *task = json.loads(sys.argv[1])
options = types.SimpleNamespace(data=pathlib.Path(data))
peers.ENVIRONMENTS = pathlib.Path(environments)
with tempfile.TemporaryDirectory() as name:
    folder = pathlib.Path(name)
    plan, files = overhead.mnist_task(options, folder, overhead.MEMBERS, *task)
    sides = overhead.flower_round, overhead.chained_round
    print(json.dumps([side(plan, folder, files) for side in sides]))
"""
"""It uses only what earlier commits have too."""


def chain_over_simulate(options, rounds=3):
    """Every file is repeated until a simulated round is long enough."""
    copies = 1
    while True:
        with tempfile.TemporaryDirectory() as name:
            plan, files = mnist_task(options, Path(name), MEMBERS, rounds, copies=copies)
            simulated = simulated_round(plan, Path(name), files)
            if simulated < SHORTEST_SECONDS:
                copies *= 2
                continue
            chained, _ = chained_round(plan, Path(name), files)
        case = {"copies": copies, "simulate_seconds": simulated, "run_seconds": chained}
        return {"chain_over_simulate": round(chained / simulated, 2), "chain": case}


def round_over_flower(options):
    with ExitStack() as stack:
        roots = {"flower": ROOT}
        if earlier := source_of(options.against, stack):
            roots["earlier"] = earlier
        turns = {name: {kind: [] for kind in MODELS} for name in roots}
        for kind, _, name in product(MODELS, range(TURNS), roots):
            turns[name][kind].append(beside_flower(options, roots[name], kind))
            print(name, kind, turns[name][kind][-1], file=sys.stderr)
    found = {name: {kind: typical(turns[name][kind]) for kind in MODELS} for name in roots}
    now, before = found["flower"], found.get("earlier")
    added = now["mlp"]["seconds_added"]
    return {
        "round_over_flower": max(case["ratio"] for case in now.values()),
        "cnn_round_over_flower": now["cnn"]["ratio"],
        "mlp_seconds_added": added,
        "mlp_added_over_earlier": before and round(added / before["mlp"]["seconds_added"], 2),
        **found,
    }


def typical(turns):
    """The median of each figure, and every turn's ratio."""
    medians = {key: median(turn[key] for turn in turns) for key in turns[0]}
    return medians | {"ratios": [turn["ratio"] for turn in turns]}


def source_of(commit, stack):
    """A temporary folder with that commit's files, or None if git does not have it."""
    command = ["git", "archive", "--end-of-options", commit, "fedmerit", "benchmarks"]
    try:
        archive = subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        print(f"Commit {commit} is not at hand, so it is not measured.", file=sys.stderr)
        return None
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return Path(folder)


def beside_flower(options, root, kind):
    """Both sides' rounds with the code under `root`, in a process of their own."""
    changes, rounds = MODELS[kind]
    data = data_file(options, "mnist_10k.npz").parent.resolve()
    job = json.dumps([str(data), str(ENVIRONMENTS), rounds, kind, changes])
    command = [sys.executable, "-P", "-c", BOTH_ROUNDS, job]
    # Flower's side would find the code of the working folder first.
    printed = subprocess.check_output(command, cwd=root, env=os.environ | {"PYTHONPATH": str(root)})
    (theirs, their_accuracy), (ours, accuracy) = json.loads(printed.splitlines()[-1])
    return {
        "ratio": round(ours / theirs, 2),
        "seconds_added": round(ours - theirs, 3),
        "run_seconds": ours,
        "flower_seconds": theirs,
        "run_accuracy": accuracy,
        "flower_accuracy": their_accuracy,
    }


def simulated_round(plan, folder, files):
    members, ends = [SimulatedMember(file.stem, load_rows(file, plan.data)) for file in files], []
    validation = Draft.read(plan, folder).validation

    def note(*_):
        ends.append(time.monotonic())

    with closing(workers_for()) as workers:
        simulate(plan, validation, members, workers=workers, on_round=note, checked=True)
    return mean_round(ends)


def chained_round(plan, folder, files):
    ends = []

    def note(event):
        if event.name == "RoundClosed":
            ends.append(time.monotonic())

    summary = run_federation(plan, folder, members_of(files), on_event=note).summary
    assert summary["rounds"] == plan.rounds.count
    return mean_round(ends), summary["accuracy"]


def flower_round(plan, folder, files):
    validation = Draft.read(plan, folder).validation
    shards = [load_rows(file, plan.data) for file in files]
    job = pickle.dumps((plan, first_model(plan, validation), shards, validation))
    # Flower's own packages come first. Ours follow, so that both sides train with the same code.
    ours = [str(ROOT), sysconfig.get_path("purelib")]
    script = f"import sys; sys.path += {ours!r}; import benchmarks.flower_peer as f; f.federate()"
    quiet = {
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "FLWR_HOME": str(folder),
        "no_grpc_proxy": "127.0.0.1",
    }
    printed = subprocess.check_output(
        [python_with(FLOWER), "-c", script], input=job, env=os.environ | quiet
    )
    found = json.loads(printed.splitlines()[-1])
    return mean_round(found["ends"]), found["accuracy"]


def mean_round(ends):
    return round((ends[-1] - ends[0]) / (len(ends) - 1), 3)
