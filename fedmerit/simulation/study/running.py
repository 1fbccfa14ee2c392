"""Runs every method in every setting with every seed, but for those that are on disk."""

import logging
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from fedmerit.documents.study import MethodName, Setting, Study
from fedmerit.errors import InputError
from fedmerit.evaluator.gauge import NotFiniteError
from fedmerit.models.devices import check_device
from fedmerit.simulation.study.dataset import Dataset
from fedmerit.simulation.study.dealing import deal
from fedmerit.simulation.study.measures import best_first
from fedmerit.simulation.study.methods import METHODS
from fedmerit.simulation.study.plans import plan_of
from fedmerit.simulation.study.results import Progress, Run
from fedmerit.simulation.study.trial import Trial
from fedmerit.tasks.export import check_export_folder

log = logging.getLogger(__name__)


def run_study(study: Study, data_folder: Path, out: Path, device: str = "cpu") -> Iterator[Run]:
    check_device(device)
    data = Dataset.read(study, data_folder)
    # A mistake in the last setting must not wait for the hours that the others take.
    for setting in study.settings:
        plan_of(study, data.schema, len(deal(study, setting, data, 0).validation), 0)
    check_export_folder(out)
    progress = Progress(out, study, data.digest, device)
    total, count = study.seeds * len(study.settings) * len(study.methods), 0
    for seed, (at, setting) in product(range(study.seeds), enumerate(study.settings)):
        trial, name = None, f"setting{at}-seed{seed}"
        for method in study.methods:
            count += 1
            run = progress.load(Run, f"{name}-{method}")
            what = f"{method} in {setting.name!r} with seed {seed}"
            log.info("Run %d of %d: %s%s.", count, total, what, ", done before" if run else "")
            if run is None:
                if trial is None:
                    dealt = deal(study, setting, data, seed)
                    plan = plan_of(study, data.schema, len(dealt.validation), seed)
                    trial = Trial(
                        study, plan.settled(dealt.validation.y), dealt, device, progress, name
                    )
                try:
                    run = _run(trial, setting, method)
                except NotFiniteError:
                    raise InputError(
                        f"The model of {what} overflowed. Lower task.training.learning_rate."
                    ) from None
                progress.save(f"{name}-{method}", run)
            yield run


def _run(trial: Trial, setting: Setting, method: MethodName) -> Run:
    found, removals = METHODS[method](trial), []
    # Where the change of score is the question, retraining would only cost time.
    if trial.study.remove_top and found.scores and not setting.compare_with:
        order = best_first(found)
        left = (frozenset(order[removed:]) for removed in range(trial.study.remove_top + 1))
        removals = [trial.fit(coalition).test_accuracy for coalition in left]
    return Run(
        setting=setting.name,
        seed=trial.plan.seed,
        method=method,
        rows=[len(rows) for rows in trial.deal.members],
        quality=trial.deal.quality.tolist(),
        corrupted=sorted(trial.deal.corrupted),
        found=found,
        removals=removals,
    )
