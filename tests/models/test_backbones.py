import csv
import json

import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file

import mdlt_timm
from mdlt_timm.config.schema import Augment, Runtime
from mdlt_timm.data.shards.reader import Shards
from mdlt_timm.errors import UserError
from mdlt_timm.models.backbone import Backbone
from mdlt_timm.models.extractor import FeatureExtractor, Network
from mdlt_timm.runtime.distributed import Distributed
from tests import tiny

SMALL_VIT = {"depth": 1, "embed_dim": 48, "num_heads": 2}
FAMILIES = {
    "test_resnet": (16, {}),
    "test_convnext": (32, {}),
    "test_vit": (32, {}),
    "vit_small_patch14_dinov2": (28, {**SMALL_VIT, "init_values": 1.0}),
    "swin_tiny_patch4_window7_224": (64, {"depths": [1, 1, 1, 1], "embed_dim": 24}),
    "mobilenetv3_small_050": (32, {}),
    "deit_tiny_distilled_patch16_224": (32, SMALL_VIT),
    "levit_128s": (64, {"depth": [1, 1, 1]}),
    "dla46_c": (32, {}),
}


def assert_plain_timm_agrees(run, images):
    """The export, with its own transform on the original files, against predictions.csv."""
    model = timm.create_model(f"local-dir:{run}/model", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with (run / "predictions.csv").open() as file:
        rows = list(csv.DictReader(file))
    with torch.no_grad():
        chances = model(torch.stack([transform(Image.open(images / row["path"])) for row in rows])).softmax(1)
    names = model.pretrained_cfg["label_names"]
    for row, chance in zip(rows, chances, strict=True):
        assert chance[names.index(row["prediction"])] == pytest.approx(float(row["confidence"]), abs=1e-4)
        assert chance.max() == pytest.approx(float(row["confidence"]), abs=1e-4)
    assert chances.std(0).max() > 1e-3  # a constant model would agree whatever the transform


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_trains_and_exports_as_plain_timm(name, tiny_shards, tmp_path):
    size, arguments = FAMILIES[name]
    model = {"model__name": name, "model__image_size": size, "model__args": arguments}
    results = tiny.train("boda", "smdg", data=tiny_shards, out=tmp_path, steps=6, optimizer__lr=1e-4, **model)
    assert_plain_timm_agrees(tmp_path, tiny_shards.parent / "images")
    assert mdlt_timm.evaluate(tmp_path, tiny_shards) == results["test"]


def test_smdgs_two_layers_fold_into_the_export(tiny_shards, tmp_path):
    tiny.train("smdg", data=tiny_shards, out=tmp_path)
    assert_plain_timm_agrees(tmp_path, tiny_shards.parent / "images")


def test_an_export_is_a_backbone_and_its_path_stays_out_of_the_next(tiny_run, tiny_shards, tmp_path):
    start = {"model__name": f"local-dir:{tiny_run}/model", "model__pretrained": True}
    tiny.train("erm", data=tiny_shards, out=tmp_path, steps=2, optimizer__lr=1e-6, **start)
    before, after = (load_file(run / "model/model.safetensors") for run in (tiny_run, tmp_path))
    torch.testing.assert_close(after["conv1.0.weight"], before["conv1.0.weight"], atol=1e-5, rtol=0)
    assert torch.equal(after["bn1.running_var"], before["bn1.running_var"])
    assert (after["fc.weight"] - before["fc.weight"]).abs().max() > 0.01  # the old head is not kept
    for file in (tmp_path / "model").iterdir():
        assert str(tmp_path.parent).encode() not in file.read_bytes()


@pytest.mark.parametrize(
    ("name", "size", "untouched"), [("test_vit", 32, "pos_embed"), ("test_resnet", 16, "bn1.bias")]
)
def test_lora_trains_adapters_only_and_is_merged(name, size, untouched, tiny_shards, tmp_path):
    model = {"model__name": name, "model__image_size": size, "model__lora__rank": 2}
    for steps in (1, 8):
        tiny.train("erm", data=tiny_shards, out=tmp_path / str(steps), steps=steps, validate_every=99, **model)
    short, long = (load_file(tmp_path / steps / "model/model.safetensors") for steps in "18")
    assert not any("lora" in key for key in long)
    assert torch.equal(short[untouched], long[untouched])
    assert sum(not torch.equal(short[key], long[key]) for key in long) > 2  # more than the classifier
    assert_plain_timm_agrees(tmp_path / "8", tiny_shards.parent / "images")


def test_a_model_that_caches_in_evaluation_mode_sees_the_weights_that_were_loaded(tiny_shards):
    shards, backbone = Shards(str(tiny_shards)), Backbone(timm.create_model("levit_128s", img_size=64), 64)
    extractor = FeatureExtractor(Network(backbone, Distributed(), Augment(), trains=False), shards, Runtime())
    rows, weights = shards.rows("val")[:2], backbone.state_dict()
    noisy = {name: torch.randn_like(t) if "attention_biases" in name else t for name, t in weights.items()}
    backbone.load_state_dict({name: t + 1 if name.endswith("bn.weight") else t.clone() for name, t in weights.items()})
    before = extractor.features("val", rows)
    backbone.load_state_dict(noisy)
    assert not torch.equal(extractor.features("val", rows), before)


@pytest.mark.parametrize("batchnorm", ["frozen", "train"])
def test_activation_checkpointing_recomputes_and_changes_nothing(batchnorm, tiny_shards, tmp_path):
    calls, weights = [], []
    count = torch.nn.modules.module.register_module_forward_pre_hook(lambda *_: calls.append(None))
    try:
        for on in (False, True):
            settings = {"runtime__activation_checkpointing": on, "model__batchnorm": batchnorm}
            tiny.train("erm", data=tiny_shards, out=tmp_path / str(on), **settings)
            exported = load_file(tmp_path / str(on) / "model/model.safetensors")
            weights.append((len(calls), {name: t for name, t in exported.items() if t.is_floating_point()}))
            calls.clear()
    finally:
        count.remove()
    assert weights[1][0] > weights[0][0]
    torch.testing.assert_close(weights[0][1], weights[1][1], atol=0, rtol=0)


@pytest.mark.parametrize("mode", ["frozen", "train"])
def test_batchnorm_statistics_move_only_when_asked(mode, tiny_shards, tmp_path):
    for steps in (1, 4):
        out = tmp_path / str(steps)
        tiny.train("erm", data=tiny_shards, out=out, steps=steps, validate_every=99, model__batchnorm=mode)
    short, long = (load_file(tmp_path / steps / "model/model.safetensors") for steps in "14")
    assert torch.equal(short["bn1.running_mean"], long["bn1.running_mean"]) == (mode == "frozen")
    assert not torch.equal(short["bn1.weight"], long["bn1.weight"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model__name": "resnet18.tv_in1"}, "Did you mean 'resnet18.tv_in1k'"),
        ({"model__name": "local-dir:nowhere"}, "local-dir:nowhere cannot be used"),
        ({"model__name": "test_vit", "model__image_size": 8}, "--image-size"),
        ({"optimizer__name": "adamww"}, "Did you mean 'adamw'"),
        ({"optimizer__name": "adahessian"}, "second derivatives"),
        ({"data__holdout": ["nigth"]}, "Did you mean 'night'"),
        ({"precision": "fp16"}, "needs a GPU"),
    ],
)
def test_a_mistake_is_caught_before_the_run_begins(settings, message, tiny_shards, tmp_path):
    if "precision" in settings and torch.cuda.is_available():
        pytest.skip("fp16 is no mistake on a GPU")
    with pytest.raises(UserError, match=message):
        tiny.train("erm", data=tiny_shards, out=tmp_path, **settings)
    tiny.train("erm", data=tiny_shards, out=tmp_path, steps=1)  # the folder is still free
    assert json.loads((tmp_path / "results.json").read_text())["stages"][0]["step"] == 0


def test_reduced_images_are_never_blown_up(tmp_path):
    shards = tiny.make_shards(tmp_path, size=16)
    with pytest.raises(UserError, match="--size 32"):
        tiny.train("erm", data=shards, out=tmp_path / "run", model__image_size=32)


@pytest.mark.parametrize(("recipe", "size"), [("best", 40), ("crt", 32)])
def test_doubtful_settings_are_warned_of(recipe, size, tiny_shards, tmp_path, mdlt):
    small = {f"model__args__{key}": value for key, value in SMALL_VIT.items()}
    flags = tiny.flags(recipe, model__name="vit_tiny_patch16_224", model__image_size=size, steps=2, **small)
    status, _, errors = mdlt("train", *flags, "--data", tiny_shards, "--out", tmp_path)
    assert status == 0
    assert ("random features" in errors) == (recipe == "best")
    model = timm.create_model(f"local-dir:{tmp_path}/model", pretrained=True).eval()
    images = torch.rand(1, 3, size, size, requires_grad=True)
    model(images)[0, 0].backward()
    ignored = int((images.grad.abs().sum((0, 1, 2)) == 0).sum())
    assert ignored == size - 32
    assert ("ignores the last 8 rows and columns" in errors) == bool(ignored)
