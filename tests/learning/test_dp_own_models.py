"""What DP-SGD rests on, for networks from a model file."""

import secrets
from functools import partial

import numpy as np
import pytest
import torch

from fedmerit.errors import InputError
from fedmerit.formats.schema import target_of
from fedmerit.formats.spec import TaskFile
from fedmerit.formats.task_file import revised
from fedmerit.formats.tensors import Rows
from fedmerit.learning.custom.admission import custom_model_of, pinned
from fedmerit.learning.custom.model import set_training
from fedmerit.learning.dp import gradients
from fedmerit.learning.dp.gradients import noised_gradients, row_gradients, trained
from fedmerit.learning.family import family_of, first_model, layout, predict_classes
from fedmerit.learning.trainer import train
from fedmerit.learning.users_code import secretly_seeded
from tests.support.grouped import grouped_plan
from tests.support.learning import make_rows, make_schema
from tests.support.own_models import LINEAR, layered

CLIP = 0.05
DP = {"dp_sgd": {"epsilon": 8, "clip_norm": CLIP}, "training.batch_size": 128, "rounds.count": 1}
ATTENTION = "nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first={})"
MEAN = "self.register_buffer('mean', torch.zeros(8), persistent=False)"

SOUND = {
    "reads a weight": layered(
        "F.linear(F.normalize(h), F.normalize(self.own.weight))", "self.own = nn.Linear(8, 8)"
    ),
    "in-place relu": layered("self.relu(h)", "self.relu = nn.ReLU(inplace=True)"),
    "tied": layered(
        "self.b(self.a(h).tanh()) @ self.a.weight",
        "self.a, self.b = nn.Linear(8, 8), nn.Linear(8, 8); self.b.weight = self.a.weight",
    ),
    "a weight in a list": layered(
        "h @ self.held[0]", "self.w = nn.Parameter(torch.eye(8)); self.held = [self.w]"
    ),
    "gru": layered(
        "self.gru(h.view(-1, 2, 4))[0].flatten(1)", "self.gru = nn.GRU(4, 4, batch_first=True)"
    ),
    "attention": layered(
        "self.layer(h.view(-1, 2, 4)).flatten(1)", f"self.layer = {ATTENTION.format(True)}"
    ),
    "branches": layered("torch.stack([one if one[0] > 0 else -2 * one for one in h])"),
    "keeps its last features": layered("setattr(self, 'last', h.detach()) or h"),
}
MIXING = {
    "forwards": (layered("h.cumsum(0)"), "other rows.*'first.weight'.*batch_first"),
    "backwards": (layered("h.flip(0).cumsum(0).flip(0)"), "other rows"),
    "gru": (layered("self.gru(h[:, None])[0][:, 0]", "self.gru = nn.GRU(8, 8)"), "other rows"),
    "attention": (
        layered("self.a(h.view(-1, 2, 4)).flatten(1)", f"self.a = {ATTENTION.format(False)}"),
        "other rows",
    ),
    "in training": (layered("h + self.training * h.roll(1, 0)"), "other rows"),
    "in evaluation": (layered("h if self.training else h - h.mean(0)"), "other rows"),
    "in large batches": (layered("h.cumsum(0) if len(h) > 50 else h"), "other rows"),
    "in the backward pass": (
        layered("h + h.sum(0) - h.sum(0).detach()"),
        "other rows",
    ),
    "by place": (layered("h * torch.arange(1, len(h) + 1)[:, None]"), "its place"),
    "through a buffer": (
        layered("h + self.mean.add_(self.training * h.detach().sum(0)) - h.detach().sum(0)", MEAN),
        "earlier rows.*'mean'",
    ),
    "through a weight": (
        layered("(self.training and self.first.bias.data.add_(x.mean()), h)[1]"),
        "earlier rows.*'first.bias'",
    ),
    "in the backbone": (
        LINEAR + "class Sum(nn.Module):\n def forward(self, x): return x.cumsum(0)\n"
        "def backbone(inputs): return Sum()",
        "other rows",
    ),
}


@pytest.fixture
def planned(tmp_path):
    def plan(source, changes=()):
        (tmp_path / "net.py").write_text(source)
        task = TaskFile(name="test", validation="unused", data=make_schema())
        changes = {"model.kind": "custom", "model.file": "net.py", **DP, **dict(changes)}
        return pinned(revised(task, changes), tmp_path)

    return plan


def noised_sum(plan, rows):
    """Of two steps that take every row, with the same noise each time."""
    network = set_training(family_of(plan).load(custom_model_of(plan).as_built(), "cpu"))
    before = [one.clone() for one in network.parameters()]
    inputs = Rows(family_of(plan).inputs(rows.x, "cpu", judged=False), rows.y)
    steps = noised_gradients(plan, network, inputs, np.random.default_rng(0).bytes)
    sums = [len(rows) * torch.cat([one.flatten() for one in next(steps)]) for _ in range(2)]
    assert all(map(torch.equal, before, network.parameters()))
    return torch.stack(sums)


@pytest.mark.parametrize(
    "source",
    [*SOUND.values(), *(source for source, _ in MIXING.values())],
    ids=[*SOUND, *(f"mixes {name}" for name in MIXING)],
)
def test_one_row_moves_the_sum_by_the_clipping_norm_at_most_in_any_model(planned, source):
    plan, rows = planned(source), make_rows(56, 1)
    without = noised_sum(plan, rows)
    for at in (0, 56):
        more = Rows(np.insert(rows.x, at, 3, axis=0), np.insert(rows.y, at, 2))
        moved = (noised_sum(plan, more) - without).norm(dim=1)
        assert ((moved > CLIP / 10) & (moved < CLIP * 1.001)).all()


def assert_true_gradients(plan, model, rows):
    x, y = torch.from_numpy(rows.x), torch.from_numpy(rows.y)
    each = row_gradients(plan, set_training(family_of(plan).load(model, "cpu")))(x, y)
    network = set_training(family_of(plan).load(model, "cpu"))
    for at, loss in enumerate(target_of(plan.data).training_losses(network(x), y)):
        parameters = list(trained(network).values())
        true = torch.autograd.grad(loss, parameters, retain_graph=True, materialize_grads=True)
        for matrix, gradient in zip(each, true, strict=True):
            torch.testing.assert_close(matrix[at], gradient.flatten(), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("source", SOUND.values(), ids=SOUND)
def test_a_sound_model_is_admitted_and_each_weight_gets_its_true_gradient(planned, source):
    plan = planned(source)
    family_of(plan).dry_run()
    assert_true_gradients(plan, custom_model_of(plan).as_built(), make_rows(3, 1))


@pytest.mark.parametrize(
    "changes",
    [
        {"model.kind": "linear"},
        {"model.kind": "mlp"},
        {"model.kind": "cnn", "data": make_schema((1, 4, 4))},
        {
            "model.kind": "mlp",
            "data": grouped_plan().data,
            "post_processing": {
                "method": "demographic_parity",
                "column": "group",
                "favoured": grouped_plan().data.classes[0],
            },
        },
    ],
)
def test_each_weight_of_a_built_in_model_gets_its_true_gradient(changes):
    plan = revised(TaskFile(name="test", validation="unused", data=make_schema()), DP | changes)
    generator = np.random.default_rng(0)
    model = {
        name: generator.normal(0, 0.2, one.shape).astype(np.float32)
        for name, one in layout(plan).items()
    }
    x = generator.normal(size=(3, *plan.data.input_shape)).astype(np.float32)
    assert_true_gradients(plan, model, Rows(x, np.array([0, 1, 0])))


@pytest.mark.parametrize("layer", ["nn.Dropout()", "nn.RReLU()", "nn.LSTM(8, 8)"])
def test_random_and_unused_layers_are_admitted_and_the_rest_trains(planned, layer):
    plan = planned(layered("h" if "LSTM" in layer else "self.layer(h)", f"self.layer = {layer}"))
    family_of(plan).dry_run()
    network = set_training(family_of(plan).load(custom_model_of(plan).as_built(), "cpu"))
    first_weight, *_ = row_gradients(plan, network)(torch.ones(2, 6), torch.tensor([0, 1]))
    assert first_weight.any()


def test_a_weight_that_is_read_outside_its_layer_learns_from_the_labels(planned):
    source = LINEAR.replace("nn.Linear(*inputs", "Cosine(*inputs") + (
        "class Cosine(nn.Module):\n"
        " def __init__(self, *sizes): super().__init__(); self.own = nn.Linear(*sizes, False)\n"
        " def forward(self, x):\n"
        "  return 5 * nn.functional.normalize(x) @ nn.functional.normalize(self.own.weight).T"
    )
    plan = planned(source, {"dp_sgd.clip_norm": 3, "training.batch_size": 32})
    rows = make_rows(1000, 1)
    model = train(plan, first_model(plan), rows, 1, 1, random_bytes=np.random.default_rng(0).bytes)
    assert (predict_classes(plan, model, rows.x) == rows.y).mean() > 0.75


@pytest.mark.parametrize(("source", "message"), MIXING.values(), ids=MIXING)
def test_a_model_that_relates_rows_is_refused(planned, source, message):
    with pytest.raises(InputError, match=message):
        family_of(planned(source)).dry_run()


@pytest.mark.parametrize("use", ["self.w.detach()", "self.w.data", "self.w.sign()"])
def test_a_weight_that_would_learn_only_noise_is_refused_by_name(planned, use):
    source = layered(f"h @ {use}", "self.w = nn.Parameter(torch.randn(8, 8) / 8)")
    with pytest.raises(InputError, match=r"'w' changes the outputs.*requires_grad"):
        family_of(planned(source)).dry_run()


def test_dropout_draws_from_the_whole_secret(planned, monkeypatch):
    secret = list(secrets.token_bytes(16))
    with secretly_seeded(secret):
        drawn = torch.empty(700, dtype=torch.int32).random_().numpy()
    twister = np.random.MT19937()
    key = np.random.SeedSequence(secret).generate_state(4 * 624)[-624:]
    twister.state = {"bit_generator": "MT19937", "state": {"key": key, "pos": 624}}
    np.testing.assert_array_equal(drawn, twister.random_raw(700) % 2**31)

    plan, used = planned(layered("F.dropout(h, 0.5, self.training)")), []
    monkeypatch.setattr(
        "fedmerit.learning.custom.family.secretly_seeded",
        lambda one: used.append(one) or secretly_seeded(one),
    )
    family_of(plan).dry_run()
    train(plan, first_model(plan), make_rows(8, 1), 1, 1)
    assert [len(one) for one in used] == [16, 16]
    assert used[0] != used[1]


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 2, 3, 1)], ids=["channels first", "last"])
def test_a_cnn_trains_on_true_gradients_however_its_images_lie_in_memory(axes, monkeypatch):
    shape = (3, 16, 16)
    task = TaskFile(name="test", validation="unused", data=make_schema(shape))
    plan = revised(task, DP | {"model.kind": "cnn", "training.max_steps": 3})
    rows = make_rows(40, 1, shape)
    laid_out = Rows(rows.x.transpose(axes).copy().transpose(np.argsort(axes)), rows.y)
    first = first_model(plan)
    first["output.weight"] += np.random.default_rng(0).normal(0, 0.1, first["output.weight"].shape)

    def update():
        return train(plan, first, laid_out, 1, 1, random_bytes=np.random.default_rng(0).bytes)

    by_hooks, target = update(), target_of(plan.data)
    monkeypatch.setattr(
        gradients, "row_gradients", lambda _, net: partial(gradients._one_by_one, target, net)
    )
    for name, true in update().items():
        np.testing.assert_allclose(by_hooks[name], true, atol=1e-6, err_msg=name)
