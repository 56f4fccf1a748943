import copy

import pytest
import torch
from helpers import TINY, enliven, how_many, random_designs, write_yaml
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from nas_mask import api
from nas_mask.analysis.ablations import ABLATIONS
from nas_mask.base.errors import UserError
from nas_mask.metrics.cost import count_macs, count_params
from nas_mask.models.architecture import Architecture
from nas_mask.models.attention import ATTENTION
from nas_mask.models.blocks import BLOCKS
from nas_mask.models.checkpoint import Model
from nas_mask.models.folding import folded
from nas_mask.models.layers import SpatialPyramid
from nas_mask.models.network import Network
from nas_mask.models.presets import load_architecture
from nas_mask.models.upsampling import Carafe


@pytest.mark.parametrize(
    ("preset", "classes", "params", "gmacs"),
    [
        ("yolov4-tiny", 3, 5_878_736, 3.394),
        ("yolov4-tiny", 2, 5_876_426, 3.393),
        ("smd-yolo", 3, 3_757_280, 2.837),
        ("smd-yolo", 4, 3_759_590, 2.838),
        ("cbam-yolo", 3, 6_219_602, 4.018),
        ("etl-yolo", 4, 9_484_876, 11.031),
        ("yolov4", 3, 63_948_456, 29.773),
        ("ca-yolo", 3, 76_081_848, 33.317),
        ("db-yolo", 2, 892_512, 1.447),
        ("db-yolo", 20, 908_226, 1.490),
    ],
)
def test_presets_have_the_papers_counts(preset, classes, params, gmacs):
    info = api.info(preset, classes=classes)
    assert info.params == sum(part.params for part in info.parts) == params
    assert round(info.macs / 1e9, 3) == gmacs


@pytest.mark.parametrize(
    ("paper", "row", "classes", "params"),
    [("db-yolo", 0, 20, 734_705), ("db-yolo", 2, 20, 780_082), ("cbam-yolo", 1, 3, 6_127_976)],
)
def test_ablation_rows_have_the_papers_counts(paper, row, classes, params):
    architecture = ABLATIONS[paper].contenders(None, 1)[row].spec.architecture
    assert count_params(Network(Architecture.parse(architecture), classes)) == params


@pytest.mark.parametrize("paper", ABLATIONS)
def test_an_ablation_ends_at_its_preset(paper):
    assert (
        ABLATIONS[paper].contenders(None, 1)[-1].spec.architecture
        == load_architecture(paper).to_json()
    )


@pytest.mark.parametrize("preset", ["nano", "smd-yolo", "cbam-yolo", "db-yolo"])
def test_macs_agree_with_torchs_counter(preset):
    network = Network(load_architecture(preset, 64), 3)
    keys = set(network.state_dict())
    with FlopCounterMode(display=False) as counter:
        network(torch.zeros(2, 3, 64, 64))  # in training, CARAFE is a matmul that it can count
    assert count_macs(network) == counter.get_total_flops() / 4
    assert set(network.state_dict()) == keys


def check_gradients(architecture):
    torch.manual_seed(0)
    network = Network(architecture, 2)
    maps = network(torch.randn(2, 3, 64, 96))
    assert [tuple(level.shape[2:]) for level in maps] == [
        (64 // s, 96 // s) for s in architecture.strides
    ]
    sum(level.square().mean() for level in maps).backward()
    for name, parameter in network.named_parameters():
        assert parameter.grad is not None and parameter.grad.isfinite().all(), name


@pytest.mark.parametrize("space", ["default", "papers"])
def test_random_points_build_and_give_every_parameter_a_gradient(space):
    for architecture, _ in random_designs(space, how_many(30, 100), seed=1):
        check_gradients(architecture)


@pytest.mark.parametrize(
    "fields",
    [
        *({"block": block, "cross_fusion": 8} for block in BLOCKS),
        *({"attention": kind, "attention_sites": "taps, stem, upsample"} for kind in ATTENTION),
        {"timm": "mobilenetv3_small_050", "heads": 4},
        {"timm": "resnet10t", "neck": "bifpn", "fusion": "weighted_sum"},
    ],
    ids=str,
)
def test_every_registered_part_trains(fields):
    check_gradients(Architecture.parse(TINY | fields))


def test_folding_and_eval_mode_keep_the_function():
    for architecture, _ in random_designs("default", how_many(6, 30), seed=2):
        network, image = enliven(Network(architecture, 2), 64), torch.randn(1, 3, 64, 96)
        expected = folded(network)(image)
        for module in network.modules():  # the training forms, with the same statistics
            module.training = not isinstance(module, torch.nn.BatchNorm2d)
        torch.testing.assert_close(network(image), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("form", ["_by_matmul", "_by_shifts"])
def test_carafe_is_the_textbook_operator(form):
    x, logits = torch.randn(2, 6, 4, 5), torch.randn(2, 100, 4, 5)
    windows = functional.unfold(x, 5, padding=2).view(2, 6 * 25, 4, 5)
    windows = functional.interpolate(windows, scale_factor=2).view(2, 6, 25, 8, 10)
    expected = (windows * functional.pixel_shuffle(logits, 2).softmax(1)[:, None]).sum(2)
    torch.testing.assert_close(getattr(Carafe(6, "relu"), form)(x, logits), expected)


def test_costs_are_those_after_timms_reparameterisation():
    from timm.utils import reparameterize_model

    network = enliven(Network(Architecture.parse({"timm": "mobileone_s0", "size": 64}), 2), 64)
    fused = copy.deepcopy(network)
    fused.backbone = reparameterize_model(network.backbone)
    wanted = sum(parameter.numel() for parameter in fused.parameters())
    assert count_params(network) == wanted < 0.3 * sum(p.numel() for p in network.parameters())
    with FlopCounterMode(display=False) as counter:
        expected = fused(image := torch.randn(1, 3, 64, 64))
    assert count_macs(network) == counter.get_total_flops() / 2
    assert not any(getattr(module, "conv_kxk", None) for module in folded(network).modules())
    torch.testing.assert_close(network(image), expected, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(folded(network)(image), expected, atol=1e-3, rtol=1e-3)


def test_chained_pools_equal_parallel_ones():
    x = torch.randn(1, 2, 13, 11)
    expected = [x, *(functional.max_pool2d(x, k, 1, k // 2) for k in (5, 9, 13))]
    assert torch.equal(SpatialPyramid((5, 9, 13))(x), torch.cat(expected, 1))


def test_equal_networks_have_one_key():
    plain = Architecture(widths=[24, 48, 64], stem="k3/2 8, k3/2 16", neck_widths=24)
    roundabout = Architecture(width=0.5, attention_sites="stem", anchors="kmeans", join="reduced")
    assert plain.key == roundabout.key != Architecture().key
    assert Architecture.parse(plain.to_json()) == plain


def test_an_architecture_file_as_people_type_it(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_bytes(
        "\ufeffExtends: SMD_YOLO \r\nSize : 320\r\nActivation: LeakyReLU\r\nSPP: 5-9-13".encode()
    )
    expected = load_architecture("smd-yolo", 320).replace(activation="leaky_relu", spp=[5, 9, 13])
    assert load_architecture(path) == expected


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"atention": "se"}, "did you mean 'attention'"),
        ({"neck": "bifn"}, "did you mean 'bifpn'"),
        ({"size": 300}, "did you mean 288"),
        ({"stem": "conv 3"}, "is not a layer"),
        ({"widths": [32], "heads": 4}, "need more stages"),
        ({"timm": "hf-hub:someone/model"}, "unknown timm model"),
    ],
)
def test_a_bad_architecture_names_the_file_and_the_mend(fields, message, tmp_path):
    with pytest.raises(UserError, match=rf"bad\.yaml.*{message}"):
        load_architecture(write_yaml(tmp_path / "bad.yaml", fields))


def test_a_checkpoint_never_runs_code(tmp_path):
    class Touches:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    torch.save({"format": 1, "weights": Touches()}, tmp_path / "model.ckpt")
    with pytest.raises(UserError, match="not a nas-mask checkpoint"):
        Model.load(tmp_path / "model.ckpt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("head", ["anchor_free", "yolov4"])
def test_weights_are_adopted_across_classes_by_name(head):
    architecture = Architecture.parse(TINY | {"head": head})
    donor, model = (Model.untrained(architecture, names) for names in (("a", "b", "c"), ("c", "z")))
    image = torch.randn(1, 3, 64, 64)
    enliven(donor.network, 64)
    assert model.adopt(donor) == (pytest.approx(0.95, abs=0.05), ("class 'z'",))
    theirs, ours = (
        m.network(image)[0].unflatten(1, (3 if head == "yolov4" else 1, -1)) for m in (donor, model)
    )
    torch.testing.assert_close(ours[:, :, :4], theirs[:, :, :4])
    torch.testing.assert_close(ours[:, :, -2], theirs[:, :, -1])
