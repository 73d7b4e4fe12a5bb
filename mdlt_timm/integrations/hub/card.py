"""The model card, made from the run folder alone."""

import json
from functools import partial
from typing import Any

from huggingface_hub import EvalResult, ModelCardData

from mdlt_timm.config.recipes import dump
from mdlt_timm.errors import listing
from mdlt_timm.evaluation.metrics import SHOTS, images_behind
from mdlt_timm.integrations.hub.dataset import CARD
from mdlt_timm.reporting.escaping import markdown_text
from mdlt_timm.reporting.portable import LOCAL_BASE, portable_config
from mdlt_timm.reporting.text_tables import markdown_table, number
from mdlt_timm.runs.folder import RunFolder
from mdlt_timm.runtime.files import write_text

SOURCE = "hf-hub:USER/REPO"  # `push` puts the repository's name here

WITH_TIMM = f"""\
```python
import timm
import torch
from PIL import Image
{{registration}}
model = timm.create_model("{SOURCE}", pretrained=True).eval()  # or "local-dir:FOLDER"
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
with torch.no_grad():
    chances = model(transform(Image.open("image.jpg").convert("RGB"))[None]).softmax(1)[0]
print(model.pretrained_cfg["label_names"][chances.argmax()])
```
"""
REGISTRATION = "\nimport mdlt_timm.training.digits_cnn  # timm itself lacks this architecture\n"
WITH_MDLT = f"""\
This classifier also reads the mean feature of its input's domain, which plain timm cannot express. Use mdlt-timm, and \
give it many images of one domain at a time.

```python
import mdlt_timm

for path, classes in mdlt_timm.predict("{SOURCE}", ["images"]):  # or this folder's path
    print(classes[0][0])
```
"""


def write_card(folder: RunFolder) -> None:
    write_text(folder.model / CARD, card(folder))


def card(folder: RunFolder, *, domain_names: bool = True) -> str:
    config, results = portable_config(folder), folder.results()
    plain = (folder.model / "config.json").is_file()
    described = json.loads(next(folder.model.rglob("config.json")).read_bytes())
    architecture, data, test = described["architecture"], results["data"], results["test"]
    names = {name: markdown_text(name) if domain_names else f"domain {n}" for n, name in enumerate(data["domains"], 1)}
    base, origin = _base(config["model"], described)
    task = "image-classification"
    outcome = partial(EvalResult, task, "custom", data["name"], "accuracy", dataset_split="test")
    header = ModelCardData(
        library_name="timm" if plain else None,
        pipeline_tag=task,
        tags=["mdlt-timm", "long-tailed", "multi-domain"],
        base_model=base,
        model_name=config["name"],
        eval_results=[outcome(test[key], metric_name=f"{key} over domains") for key in ("mean", "worst")],
    )
    usage = WITH_TIMM.format(registration=REGISTRATION * (architecture == "digits_cnn")) if plain else WITH_MDLT
    size = config["model"]["image_size"]
    return f"""\
---
{header.to_yaml()}
---

# {markdown_text(architecture)}, trained with {markdown_text(config["name"])} on {markdown_text(data["name"])}

An image classifier made with mdlt-timm. It tells {len(data["classes"])} classes apart: \
{listing(map(markdown_text, data["classes"]), 30)}.

{origin}

## Use

{usage}
From a shell: `mdlt predict {SOURCE} IMAGES`. Images are resized to {size} × {size} pixels, without cropping.

## Test accuracy

{_accuracy(results, names)}

## Data

{_data(config, results, names)}

## Recipe

{_recipe(config)}

## Limits

The model was selected and scored on the assumption that **classes are balanced** in use: a rare class matters as much \
as a common one. If its recipe undoes the imbalance, its probabilities are those for equally frequent classes; where \
some are far more frequent, add the logarithm of each class's expected share to its logit. It always answers with one \
of its classes. These numbers come from one seed, and say little about domains unlike those above.
"""


def _base(model: dict[str, Any], described: dict[str, Any]) -> tuple[str | None, str]:
    """The base model's name on the Hub, if it has one, and a sentence on it."""
    if not model["pretrained"]:
        return None, "It was trained from random weights, so no base model's licence applies."
    source = described["pretrained_cfg"]
    if model["name"] == LOCAL_BASE:
        name = None
    elif ":" in model["name"]:
        name = model["name"].partition(":")[2].partition("@")[0]
    else:
        name = "timm/" + ".".join(filter(None, (described["architecture"], source.get("tag"))))
    shown = markdown_text(name) if name else "a local model of the same architecture"
    licence = markdown_text(source.get("license") or "not stated; look it up before you share this model")
    return name, f"Base model: {shown}. Its licence: {licence}. The training images' terms may apply too."


def _accuracy(results: dict[str, Any], names: dict[str, str]) -> str:
    test, shots = results["test"], results["data"]["shots"]
    images = images_behind(test)
    bounds = (f"over {shots['many']}", f"{shots['few'] + 1} to {shots['many']}", f"1 to {shots['few']}", "no")
    rows = [
        ("mean over domains", test["mean"], images["mean"]),
        ("worst domain", test["worst"], images["worst"]),
        *((f"{s}-shot pairs ({n} training images)", test[s], images[s]) for s, n in zip(SHOTS, bounds, strict=True)),
        *((names[name], value, test["images"]["domains"][name]) for name, value in test["domains"].items()),
    ]
    cells = [(title, number(value), number(count, ",")) for title, value, count in rows]
    note = "A pair is one class in one domain. No test image had a part in training or in choosing the checkpoint."
    if any(stage.get("learnt_from_val") for stage in results["stages"]):
        note += " The last layer was also fitted to the validation images, which the pairs' counts leave out."
    return markdown_table([("", "accuracy, %", "test images"), *cells]) + f"\n\n{note}"


def _data(config: dict[str, Any], results: dict[str, Any], names: dict[str, str]) -> str:
    data, counts = results["data"], results["pairs"]["train"]
    pairs = [count for row in counts for count in row if count]
    sentences = [
        f"{sum(pairs):,} training images in {sum(map(any, counts))} domains, from {min(pairs):,} to {max(pairs):,} "
        "in each pair that has any.",
        f"The split is {'the' if data['official_split'] else 'not a'} benchmark's published one.",
    ]
    if data["holdout"]:
        sentences.append(f"Held out, and used only for the test: {', '.join(names[d] for d in data['holdout'])}.")
    if (thin := config["data"]["thin"])["ratio"]:
        sentences.append(f"In each domain, {thin['ratio']:.0%} of {thin['classes']} classes' images were removed.")
    return " ".join([*sentences, f"The shards' fingerprint is `{data['fingerprint'][:12]}`."])


def _recipe(config: dict[str, Any]) -> str:
    general = {key: config[key] for key in ("seed", "batch_size", "precision", "augment")}
    model = {key: config["model"][key] for key in ("image_size", "batchnorm", "lora")}
    settings = _public({**general, "model": model, "stages": config["stages"]})
    return f"```yaml\n{dump(settings, default_flow_style=None, width=120)}```"


def _public(tree: dict[str, Any]) -> dict[str, Any]:
    """Numbers and plain words only: any other setting of a user's own part could be a path."""
    kept: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, dict):
            kept[key] = _public(value)
        elif key == "name":
            kept[key] = value.rpartition(":")[2]
        elif all(isinstance(x, int | float) for x in (value if isinstance(value, list) else [value])) or (
            isinstance(value, str) and value.isidentifier()
        ):
            kept[key] = value
    return kept
