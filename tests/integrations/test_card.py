"""The model card claims what the run folder shows, and its code reads an image as `predict` does."""

import json
import re
import shutil

import numpy as np
import pytest
import timm
import yaml
from huggingface_hub import ModelCard
from PIL import Image

import mdlt_timm
from mdlt_timm.integrations.hub.card import card
from mdlt_timm.runs.folder import RunFolder
from tests.data.test_images import with_red_and_blue_swapped


@pytest.fixture
def folder(tiny_run, tmp_path):
    return RunFolder(shutil.copytree(tiny_run, tmp_path / "run"))


def amend(file, **values):
    file.write_text(json.dumps(json.loads(file.read_text()) | values))


def test_the_card_states_the_runs_numbers(folder):
    text, test = card(folder), folder.results()["test"]
    stated = [result.metric_value for result in ModelCard(text).data.eval_results]
    assert stated == [test[key] for key in ("mean", "balanced", "macro_f1", "worst")]
    assert "| always answering red, % |" in text  # 34 of the 80 training images, and a quarter of the test's
    assert f"| balanced accuracy | {test['balanced']:.1f} | 25.0 | 36 |" in text
    assert f"| macro F1 | {test['macro_f1']:.1f} | 10.0 | 36 |" in text
    assert f"| night | {test['domains']['night']:.1f} | 12 |" in text
    assert f"| zero-shot pairs (no training images) | {test['zero']:.1f} | 9 |" in text
    assert "| many-shot pairs (over 100 training images) | – | 0 |" in text
    assert "80 training images in 3 domains, from 1 to 24" in text
    assert "random weights" in text
    assert not re.search("validation images|without a test image|reads crops|as black", text)
    recipe = yaml.safe_load(re.search(r"```yaml\n(.*?)```", text, re.DOTALL)[1])
    assert recipe["stages"]["representation"]["penalties"]["boda"]["nu"] == 0.5


@pytest.mark.parametrize(
    ("overlap", "claim"),
    [
        (None, "were not searched"),
        ({"copies": 0, "group_mates": 0, "left_out": True}, "found no copy"),
        ({"copies": 1200, "group_mates": 3, "left_out": True}, r"1,203.*copies: 1,200.*: 3\)\. They were left out"),
        ({"copies": 0, "group_mates": 3, "left_out": False}, r"copies: 0.*: 3\)\. These numbers include them"),
    ],
)
def test_the_test_images_are_called_clean_only_if_they_were_found_so(folder, overlap, claim):
    amend(folder.results_file, test=folder.results()["test"] | {"overlap": overlap})
    text = card(folder)
    assert re.search(claim, text)
    assert ("found no copy" in text) == (claim == "found no copy") and "No test image" not in text


def test_groups_are_called_clean_only_if_the_shards_had_any(folder):
    amend(folder.results_file, test=folder.results()["test"] | {"overlap": {"copies": 0, "group_mates": 0}})
    assert "none from a training image's group" in card(folder) and "not looked for" not in card(folder)
    folder.test_groups_file.unlink()
    assert "none from a training image's group" not in card(folder) and "not looked for" in card(folder)


@pytest.mark.parametrize("selected_on", ["balanced", "mean"])
def test_equal_weights_are_claimed_only_where_they_chose_the_model(folder, selected_on):
    amend(folder.results_file, selected_on=selected_on)
    assert ("a rare class counts as much" in card(folder)) == (selected_on == "balanced")


def test_what_the_numbers_leave_out_is_said(folder):
    results = folder.results()
    pairs = {"test": [[3, 0, 3, 3]] * 3, "train": [[0] * 4, *results["pairs"]["train"][1:]]}
    amend(folder.results_file, stages=[{"learnt_from_val": True}], pairs=results["pairs"] | pairs)
    text = card(folder)
    assert "The last layer was also fitted to the validation images" in text
    assert "Classes without a test image: green." in text
    assert "Tested without any training image: day." in text


def test_names_stay_text(folder):
    results = folder.results_file.read_text()
    folder.results_file.write_text(results.replace('"night"', r'"a|b\n<b>[x](y)"').replace('"red"', '"c|*d*"'))
    text = card(folder)
    assert "\n" + r"| a\|b \<b\>\[x\](y) | " in text
    assert r"| always answering c\|\*d\*, % |" in text


def base_of(folder, name, **arguments):
    config, file = folder.config(), folder.model / "config.json"
    config["model"] |= {"name": name, "pretrained": True, "args": arguments}
    folder.config_file.write_text(yaml.safe_dump(config))
    source = timm.get_pretrained_cfg(name)
    amend(file, architecture=source.architecture, pretrained_cfg={"tag": source.tag, "license": source.license})
    text = card(folder)
    assert source.license in text.replace("\\", "") and "/private" not in text
    return ModelCard(text).data.base_model


def test_the_base_model_is_the_repository_that_timm_loads(folder):
    assert base_of(folder, "resnet18") == "timm/resnet18.a1_in1k"
    sources = {name: timm.get_pretrained_cfg(name) for name in timm.list_pretrained()}
    licensed = {name: source.hf_hub_id for name, source in sources.items() if source.license}
    elsewhere = next(name for name, place in licensed.items() if place and place != f"timm/{name}")
    assert base_of(folder, elsewhere) == licensed[elsewhere]
    assert base_of(folder, next(name for name, place in licensed.items() if not place)) is None
    assert base_of(folder, "resnet18", pretrained_cfg_overlay={"file": "/private/weights"}) is None


def photos(folder):
    """One picture, as cameras and programs store it."""
    pixels = np.random.default_rng(0).integers(256, size=(3, 4, 4), dtype="u1")
    clear = Image.fromarray(pixels).resize((28, 20), Image.Resampling.BICUBIC)
    colour, grey = clear.convert("RGB"), np.asarray(clear.convert("L"))
    turned = Image.Exif()
    turned[274] = 6
    kinds = {
        "plain.jpg": (colour, {}),
        "turned.jpg": (colour, {"exif": turned}),
        "profile.jpg": (colour, {"icc_profile": with_red_and_blue_swapped()}),
        "profile.png": (clear, {"icc_profile": with_red_and_blue_swapped()}),
        "bad-profile.jpg": (colour, {"icc_profile": b"damaged"}),
        "grey.jpg": (colour.convert("L"), {}),
        "print.jpg": (colour.convert("CMYK"), {}),
        "transparent.png": (clear, {}),
        "transparent-grey.png": (clear.convert("LA"), {}),
        "palette.gif": (colour.quantize(4), {"transparency": 0}),
        "16-bit.png": (Image.fromarray(grey.astype("u2") * 257), {}),
        "floats.tif": (Image.fromarray(grey / np.float32(255)), {}),
        "12-bit.tif": (Image.fromarray(grey.astype("u2") * 16), {}),
    }
    for name, (image, options) in kinds.items():
        image.save(folder / name, **options)
    return [folder / name for name in kinds]


@pytest.mark.parametrize("value_range", [None, [100, 4095]])
def test_its_code_gives_the_probabilities_that_predict_gives(folder, tmp_path, value_range):
    amend(folder.model / "mdlt.json", value_range=value_range)
    text = card(folder)
    assert ("with 100 as black and 4095 as white" in text) == bool(value_range)
    code = re.search(r"```python\n(.*?)```", text, re.DOTALL)[1].replace(
        "hf-hub:USER/REPO", f"local-dir:{folder.model}"
    )
    files = photos(tmp_path)
    predicted = dict(mdlt_timm.predict(folder.path, files, top=4, workers=0))
    for file in files:
        exec(code.replace("image.jpg", str(file)), names := {})
        theirs = dict(zip(names["model"].pretrained_cfg["label_names"], names["probabilities"].tolist(), strict=True))
        assert theirs == pytest.approx(dict(predicted[file]), abs=1e-5), file.name
    assert dict(predicted[files[0]]) != pytest.approx(dict(predicted[files[1]]), abs=1e-3)  # the model sees a turn


def test_a_model_of_crops_says_so(folder):
    amend(folder.model / "mdlt.json", crops=True)
    assert "reads crops, not whole frames" in card(folder)
