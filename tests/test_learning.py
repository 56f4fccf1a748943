"""Losses, optimisers, and that networks learn."""

import numpy as np
import pytest
import torch
from helpers import TINY, how_many, shape
from torchvision import ops

from nas_mask.data.demo import draw_dataset
from nas_mask.data.index import read_dataset
from nas_mask.models.architecture import Architecture
from nas_mask.models.checkpoint import Model
from nas_mask.models.decoding import BINS, HEADS, decode_boxes
from nas_mask.models.presets import PRESETS
from nas_mask.training.assigners import ASSIGNERS, Targets
from nas_mask.training.fitting import fit
from nas_mask.training.loss import DetectionLoss, _bin_loss
from nas_mask.training.module import DetectorModule
from nas_mask.training.optimizers import orthogonalise, rate_factor
from nas_mask.training.overlap import box_loss
from nas_mask.training.paper_recipes import paper_recipe
from nas_mask.training.placement import Placement
from nas_mask.training.recipe import Recipe
from nas_mask.training.spec import TrainSpec

STILL = {
    "batch": 4,
    "crops": False,
    "mosaic": 0,
    "flip": 0,
    "zoom": 1,
    "stretch": 1,
    "colour": 0,
    "shift": 0.02,
}
PADDING = [-1, 0, 0, 0, 8, 8]


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    folder = tmp_path_factory.mktemp("few")
    draw_dataset(folder, {"train": 4}, seed=3)
    return read_dataset(folder)


def overfit(architecture, recipe, dataset, folder, steps, init=None):
    spec = TrainSpec.of(architecture, recipe, steps=steps)
    module = DetectorModule(spec, dataset, "train", "train", init)
    return fit(module, Placement(), folder).accuracy.map50, module.learner.averaged


@pytest.mark.parametrize(
    "preset", ["nano", "yolov4-tiny", "smd-yolo", "cbam-yolo", "etl-yolo", "db-yolo"]
)
def test_presets_overfit_a_few_images(preset, few, tmp_path):
    own = Recipe() if preset == "nano" else paper_recipe(preset).recipe
    losses = own.model_dump(include={"box_loss", "score_loss", "label_smoothing"})
    recipe = Recipe(**STILL, **losses, lr=0.005)
    width = 1 if preset in ("nano", "db-yolo") else how_many(0.25, 1)  # the others are huge
    architecture = Architecture.parse(PRESETS[preset] | {"size": 96, "width": width})
    assert overfit(architecture, recipe, few, tmp_path, steps=220)[0] > 0.8


@pytest.mark.parametrize(
    ("head", "settings"),
    [
        ("anchor_free", {"box_loss": "giou", "score_loss": "focal"}),
        ("objectness", {"score_loss": "focal", "label_smoothing": 0.05}),
        ("anchor_free", {"box_loss": "eiou", "label_smoothing": 0.05, "optimizer": "sgd"}),
        (
            "anchor_free",
            {"box_loss": "ciou", "optimizer": "adam", "lr": 0.01, "schedule": "cosine"},
        ),
        ("yolov4", {"box_loss": "giou", "label_smoothing": 0.05, "schedule": "steps"}),
        ("yolov4", {"box_loss": "eiou", "score_loss": "focal", "average": False}),
        ("yolov5", {"box_loss": "ciou", "score_loss": "focal", "schedule": "linear"}),
        ("distribution", {"box_loss": "giou"}),
    ],
    ids=str,
)
def test_every_head_loss_and_optimiser_learns(head, settings, few, tmp_path):
    architecture = Architecture(size=96, widths=[32, 32], heads=2, neck_widths=32, head=head)
    assert overfit(architecture, Recipe(**STILL, **settings), few, tmp_path, steps=250)[0] > 0.8


@pytest.mark.quick
def test_a_frozen_backbone_keeps_its_weights_and_statistics(few, tmp_path):
    init = Model.untrained(Architecture.parse(TINY), few.classes)
    before = dict(init.network.state_dict())
    for share in (1, 0.5):
        recipe = Recipe(freeze_until=share)
        after = overfit(init.network.architecture, recipe, few, tmp_path, 8, init)[1].state_dict()
        same = {n for n, own in after.items() if own.ndim and torch.equal(own, before[n])}
        frozen = {n for n, own in before.items() if own.ndim and n.startswith("backbone.")}
        assert same == (frozen if share == 1 else set())


@pytest.mark.quick
@pytest.mark.parametrize("head", HEADS)
def test_a_class_that_a_source_does_not_label_is_no_background_there(head):
    """Every prior is sure of an object of class b, and only the top left cell lacks b's labels."""
    signature = Model.untrained(Architecture.parse(TINY | {"head": head}), ("a", "b")).signature
    kind = HEADS[head]
    values = torch.tensor([*[0] * kind.first_score, *[6.0] * kind.objectness, -6.0, 6])
    values = values.repeat(kind.priors_per_cell).view(1, -1, 1, 1)
    maps = [values.repeat(1, 1, 64 // s, 96 // s).requires_grad_() for s in signature.strides]
    labelled = torch.ones(1, 2, 3, 2, dtype=torch.bool)
    labelled[0, 0, 0, 1] = False
    loss = DetectionLoss(signature, Recipe(), shape("96x64"))
    loss(maps, torch.tensor([PADDING]).float(), labelled).sum().backward()
    for level, stride in zip(maps, signature.strides, strict=True):
        pushed_down = level.grad[0].amax(0) > 0.1
        assert not pushed_down[: 32 // stride, : 32 // stride].any()
        assert pushed_down.sum() == 5 * (32 // stride) ** 2


@pytest.mark.parametrize(
    ("kind", "oracle"),
    [
        ("giou", ops.generalized_box_iou_loss),
        ("diou", ops.distance_box_iou_loss),
        ("ciou", ops.complete_box_iou_loss),
    ],
)
def test_box_losses_agree_with_torchvision(kind, oracle):
    torch.manual_seed(0)
    corners = torch.rand(2, 200, 2) * 30
    first, second = torch.cat([corners, corners + 1 + torch.rand(2, 200, 2) * 30], dim=2)
    torch.testing.assert_close(box_loss(first.T, second.T, kind), oracle(first, second))


@pytest.mark.quick
def test_the_bin_loss_is_least_where_the_distribution_decodes_to_the_true_box():
    torch.manual_seed(0)
    priors = torch.tensor([100.0, 60, 8, 20, 20]).expand(50, 1, 5)
    reach = torch.rand(50, 4) ** 3 * 150 + torch.tensor([-4, -4, 5, 5])
    corners = priors[:, 0, [0, 1, 0, 1]] + reach * torch.tensor([-1, -1, 1, 1])
    logits = torch.zeros(50, 1, 4 * BINS, requires_grad=True)
    _bin_loss(logits, corners, priors).sum().backward()
    # The gradient of a cross-entropy is the prediction less the aim.
    aims = (1 / BINS - 4 * logits.grad).clamp(min=1e-12)
    assert ((aims > 1e-4).view(-1, BINS).sum(1) <= 2).all()
    for xp, values, table in ((torch, aims, priors), (np, aims.numpy(), priors.numpy())):
        decoded = decode_boxes(xp, xp.log(values), table, HEADS["distribution"])
        np.testing.assert_allclose(decoded[:, 0], corners, atol=0.01)


def test_eiou_by_hand():
    first, second = torch.tensor([[0.0, 0, 4, 2], [0, 0, 2, 4]])
    assert box_loss(first, second, "eiou").item() == pytest.approx(
        1 - 4 / 12 + 2 / 32 + 4 / 16 + 4 / 16
    )


@pytest.mark.parametrize("head", HEADS)
def test_padding_changes_nothing_and_empty_batches_train(head):
    model = Model.untrained(Architecture.parse(TINY | {"head": head}), ("a", "b"))
    loss, maps = (
        DetectionLoss(model.signature, Recipe(), shape(64)),
        model.network(torch.randn(2, 3, 64, 64)),
    )
    rows = [[0, 1, 2, 2, 12, 14], [1, 0, 30, 20, 64, 64], [1, 1, 61, 61, 63, 63]]
    padded = torch.tensor([*rows, *[PADDING] * 5]).float()
    torch.testing.assert_close(loss(maps, padded), loss(maps, padded[:3]))
    empty = loss(maps, padded[3:])
    assert empty[0] == 0 < empty[1]
    empty.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.network.parameters())


@pytest.mark.parametrize(
    ("head", "centres"),
    [("yolov4", {(20, 28)}), ("yolov5", {(20, 28), (12, 28), (20, 36)})],
)
def test_anchor_heads_answer_in_the_papers_cells(head, centres):
    signature = Model.untrained(Architecture.parse(TINY | {"head": head}), ("a",)).signature
    signature = signature.replace(priors=[(2, 2)] * 3 + [(20, 20), (99, 99), (99, 99)])
    assigner = ASSIGNERS[head](signature, shape(64))
    targets = Targets.unpack(torch.tensor([[0.0, 0, 7, 21, 27, 41]]))
    matches = assigner(torch.zeros(1, len(assigner.priors), 6), targets)
    chosen = assigner.priors[matches.prior[matches.weight > 0]].tolist()
    assert sorted(chosen) == sorted([x, y, 8, 20, 20] for x, y in centres)


def test_orthogonalising_evens_out_singular_values_and_keeps_directions():
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(16, 64), full_matrices=False)
    result = orthogonalise([left * torch.logspace(0, -1.3, 16) @ right])[0]
    core = left.T @ result @ right.T
    assert 0.6 < core.diag().min() < core.diag().max() < 1.3
    assert (core - core.diag().diag()).abs().max() < 0.01


def test_the_default_rate_warms_holds_and_falls():
    assert [rate_factor(Recipe(), at) for at in (0.015, 0.1, 0.5, 0.75)] == [0.5, 1, 1, 0.5]
