"""The model card, made from the run folder alone."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

from huggingface_hub import EvalResult, ModelCardData

from mdlt_timm.config.recipes import dump
from mdlt_timm.errors import listing
from mdlt_timm.evaluation.metrics import SHOTS, images_behind
from mdlt_timm.integrations.hub.dataset import CARD
from mdlt_timm.integrations.hub.usage import usage
from mdlt_timm.reporting.escaping import markdown_text
from mdlt_timm.reporting.portable import portable_config
from mdlt_timm.reporting.text_tables import markdown_table, number
from mdlt_timm.runs.folder import RunFolder
from mdlt_timm.runtime.files import write_text

HEADLINES = {"mean": "mean over domains", "balanced": "balanced accuracy", "macro_f1": "macro F1"}
SELECTION = {
    "balanced": "Validation compared models by balanced accuracy, where a rare class counts as much as a common one.",
    "mean": "Validation compared models by mean accuracy, where a class counts as often as it occurs.",
}


def write_card(folder: RunFolder) -> None:
    write_text(folder.model / CARD, card(folder))


def card(folder: RunFolder, *, domain_names: bool = True) -> str:
    config, results = portable_config(folder), folder.results()
    plain = (folder.model / "config.json").is_file()
    described = json.loads(next(folder.model.rglob("config.json")).read_bytes())
    architecture, data, test = described["architecture"], results["data"], results["test"]
    names = {name: markdown_text(name) if domain_names else f"domain {n}" for n, name in enumerate(data["domains"], 1)}
    base, origin = _base(folder.config()["model"], described)
    task = "image-classification"
    outcome = partial(EvalResult, task, "custom", data["name"], dataset_split="test")
    titles = {**HEADLINES, "worst": "worst over domains"}
    header = ModelCardData(
        library_name="timm" if plain else None,
        pipeline_tag=task,
        tags=["mdlt-timm", "long-tailed", "multi-domain"],
        base_model=base,
        model_name=config["name"],
        eval_results=[
            outcome("f1" if key == "macro_f1" else "accuracy", test[key], metric_name=title)
            for key, title in titles.items()
            if key in test
        ],
    )
    about = json.loads((folder.model / "mdlt.json").read_bytes())
    return f"""\
---
{header.to_yaml()}
---

# {markdown_text(architecture)}, trained with {markdown_text(config["name"])} on {markdown_text(data["name"])}

An image classifier made with mdlt-timm. It tells {len(data["classes"])} classes apart: \
{listing(map(markdown_text, data["classes"]), 30)}.

{origin}

## Use

{usage(about, architecture, config["model"]["image_size"], plain=plain)}

## Test accuracy

{_accuracy(results, names, grouped=folder.test_groups_file.is_file())}

## Data

{_data(config, results, names)}

## Recipe

{_recipe(config)}

## Limits

{SELECTION[results.get("selected_on", "mean")]} If the recipe undoes the imbalance, the probabilities are those for \
equally frequent classes; where some are far more frequent, add the logarithm of each class's expected share to its \
logit. The model always answers with one of its classes. These numbers come from one seed, and say little about \
domains unlike those above.
"""


def _base(model: dict[str, Any], described: dict[str, Any]) -> tuple[str | None, str]:
    """The base model's repository on the Hub, if it has one, and a sentence on it."""
    source, overlay = described["pretrained_cfg"], model["args"].get("pretrained_cfg_overlay", {})
    from_file = model["args"].get("checkpoint_path")
    if not (model["pretrained"] or from_file):
        return None, "It was trained from random weights, so no base model's licence applies."
    if from_file or overlay.get("file") or model["name"].startswith("local-dir:"):
        repository, name = None, "a local model of the same architecture"
    elif ":" in model["name"]:
        repository = name = model["name"].partition(":")[2]
    else:
        name = ".".join(filter(None, (described["architecture"], source.get("tag"))))
        repository = overlay.get("hf_hub_id") or _repository_of(name)
    repository = repository and repository.partition("@")[0]
    licence = markdown_text(source.get("license") or "not stated; look it up before you share this model")
    origin = f"Base model: {markdown_text(repository or name)}. Its licence: {licence}."
    return repository, f"{origin} The training images' terms may apply too."


def _repository_of(name: str) -> str | None:
    """Where timm takes these weights from. It is often not timm/NAME, and the export doesn't say."""
    import timm  # `push` seldom needs it, and it takes seconds

    return timm.get_pretrained_cfg(name).hf_hub_id if name in timm.list_pretrained() else None


def _accuracy(results: dict[str, Any], names: dict[str, str], *, grouped: bool) -> str:
    test, shots = results["test"], results["data"]["shots"]
    images, baseline = images_behind(test), test.get("baseline")
    bounds = (f"over {shots['many']}", f"{shots['few'] + 1} to {shots['many']}", f"1 to {shots['few']}", "no")
    rows = [
        ("worst domain", test["worst"], images["worst"]),
        *((f"{s}-shot pairs ({n} training images)", test[s], images[s]) for s, n in zip(SHOTS, bounds, strict=True)),
        *((names[name], value, test["images"]["domains"][name]) for name, value in test["domains"].items()),
    ]
    scorers = {"this model, %": test}
    if baseline:
        scorers[f"always answering {markdown_text(baseline['class'])}, %"] = baseline
    headlines = [
        (title, *(number(scores[key]) for scores in scorers.values()), number(images["mean"], ","))
        for key, title in HEADLINES.items()
        if key in test
    ]
    cells = [(title, number(value), number(count, ",")) for title, value, count in rows]
    return "\n\n".join(
        [
            markdown_table([("", *scorers, "test images"), *headlines]),
            " ".join(_caveats(results, grouped=grouped)),
            markdown_table([("", "accuracy, %", "test images"), *cells]),
            "A pair is one class in one domain.",
        ]
    )


def _caveats(results: dict[str, Any], *, grouped: bool) -> Iterator[str]:
    """What the test numbers mean, and what is known of how far they can be trusted. Old shards are not `grouped`."""
    test = results["test"]
    if "balanced" in test:
        yield "Balanced accuracy is each domain's mean recall of its classes, averaged over the domains."
    counts, classes = zip(*results["pairs"]["test"], strict=True), results["data"]["classes"]
    if untested := [name for name, column in zip(classes, counts, strict=True) if not any(column)]:
        yield f"Classes without a test image: {listing(map(markdown_text, untested), 10)}."
    if not (overlap := test.get("overlap")):
        yield "The test images were not searched for copies of training images."
    elif not (count := overlap["copies"] + overlap["group_mates"]):
        mates = ", and none from a training image's group" if grouped else ""
        yield f"A search of the test images found no copy of a training image{mates}."
    else:
        yield (
            f"**Test images that leak from training: {count:,}** (copies: {overlap['copies']:,}; from a training "
            f"image's group, such as a burst or a patient: {overlap['group_mates']:,})."
        )
        yield "They were left out of these numbers." if overlap["left_out"] else "These numbers include them."
    if overlap and not grouped:
        yield "The shards record no groups, so images of one burst or patient were not looked for."
    if any(stage.get("learnt_from_val") for stage in results["stages"]):
        yield "The last layer was also fitted to the validation images, which the pairs' counts leave out."


def _data(config: dict[str, Any], results: dict[str, Any], names: dict[str, str]) -> str:
    data, counts = results["data"], results["pairs"]["train"]
    pairs = [count for row in counts for count in row if count]
    sentences = [
        f"{sum(pairs):,} training images in {sum(map(any, counts))} domains, from {min(pairs):,} to {max(pairs):,} "
        "in each pair that has any.",
        f"The split is {'the' if data['official_split'] else 'not a'} benchmark's published one.",
    ]
    trained = {name for name, row in zip(data["domains"], counts, strict=True) if any(row)}
    if data["holdout"]:
        sentences.append(f"Held out, and used only for the test: {', '.join(names[d] for d in data['holdout'])}.")
    elif unseen := [names[name] for name in results["test"]["domains"] if name not in trained]:
        sentences.append(f"Tested without any training image: {listing(unseen, 30)}.")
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
