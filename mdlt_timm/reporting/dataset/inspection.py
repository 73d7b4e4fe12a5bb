"""What a set of shards holds, as numbers and as a page of text."""

import textwrap
from pathlib import Path
from typing import Any

import numpy as np

from mdlt_timm.data.shards.manifest import SPLITS
from mdlt_timm.data.shards.reader import Shards
from mdlt_timm.errors import UserError, listing
from mdlt_timm.evaluation.label_shift import imbalance_ratio, jensen_shannon
from mdlt_timm.evaluation.metrics import SHOTS, shot_groups
from mdlt_timm.reporting.labels import MOST_UNSORTED_CLASSES, class_order, label
from mdlt_timm.reporting.text_tables import console_table

BLOCKS = "·▁▂▃▄▅▆▇█"
MOST_DOMAINS_IN_A_MATRIX = 8
FIGURE_SUFFIXES = (".png", ".svg", ".pdf")


def inspect(location: str, *, many: int = 100, few: int = 20, figure: Path | None = None) -> dict[str, Any]:
    """The facts, ready for JSON. Imbalance, shots, divergence and the `figure` are those of the training split."""
    if not 0 <= few <= many:
        raise UserError(f"--few must lie between 0 and --many ({many}), but is {few}.")
    if figure and figure.suffix.lower() not in FIGURE_SUFFIXES:
        raise UserError(f"cannot draw to {figure}. End the name in {', '.join(FIGURE_SUFFIXES)}.")
    shards = Shards(location)
    manifest = shards.manifest
    counts = {split: shards.counts(shards.rows(split)) for split in SPLITS}
    train = counts["train"]
    if figure:
        from mdlt_timm.reporting.dataset.distribution import distribution_figure  # matplotlib takes a while to import

        figure.parent.mkdir(parents=True, exist_ok=True)
        distribution_figure(train, manifest.domains, manifest.classes).savefig(figure, dpi=150)
    divergence, groups = jensen_shannon(train), shot_groups(train, many, few)
    return {
        "name": manifest.name,
        "official_split": manifest.official_split,
        "fingerprint": manifest.fingerprint,
        "shards": len(manifest.shards),
        "bytes": sum(shard.bytes for shard in manifest.shards),
        "domains": manifest.domains,
        "classes": manifest.classes,
        "counts": {split: table.tolist() for split, table in counts.items()},
        "imbalance_ratio": {
            "pairs": imbalance_ratio(train),
            "classes": imbalance_ratio(train.sum(0)),
            "domains": dict(zip(manifest.domains, map(imbalance_ratio, train), strict=True)),
        },
        "shots": {
            "many_above": many,
            "few_up_to": few,
            "pairs": {shot: int(mask.sum()) for shot, mask in groups.items()},
            "pairs_by_domain": {shot: mask.sum(1).tolist() for shot, mask in groups.items()},
        },
        "js_divergence": np.where(np.isnan(divergence), np.array(None), divergence).tolist(),
        "js_distance": np.where(np.isnan(divergence), np.array(None), np.sqrt(divergence)).tolist(),
        "notes": manifest.notes,
    }


def as_text(facts: dict[str, Any], width: int) -> str:
    domains, train = [label(name) for name in facts["domains"]], np.array(facts["counts"]["train"])
    heading = (
        f"{label(facts['name'])}{' (official split)' if facts['official_split'] else ''}: "
        f"{len(domains)} domain{'s' * (len(domains) > 1)}, {train.shape[1]} classes, "
        f"{facts['shards']} shards, {facts['bytes'] / 1e6:,.1f} MB"
    )
    sections = [
        [heading, *textwrap.wrap(f"classes: {listing(map(label, facts['classes']), MOST_UNSORTED_CLASSES)}", width)],
        _counts(facts, domains),
        _picture(train, domains, width),
        _divergence(np.array(facts["js_divergence"], dtype=float), domains),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _counts(facts: dict[str, Any], domains: list[str]) -> list[str]:
    shots, ratios = facts["shots"], facts["imbalance_ratio"]
    images = [np.sum(facts["counts"][split], 1) for split in SPLITS]
    numbers = np.stack([*images, *(shots["pairs_by_domain"][shot] for shot in SHOTS)], 1)
    rows = [
        [name, *(f"{n:,}" for n in row), "-" if ratio is None else f"{ratio:,.1f}"]
        for name, row, ratio in zip(
            [*domains, "(all)"], [*numbers, numbers.sum(0)], [*ratios["domains"].values(), ratios["pairs"]], strict=True
        )
    ]
    return [
        console_table([["domain", *SPLITS, *SHOTS, "imbalance"], *rows]),
        f"Shots count classes by training images: many > {shots['many_above']}, few ≤ {shots['few_up_to']}, zero = 0.",
        "Imbalance is the largest class over the smallest that has an image.",
    ]


def _picture(train: np.ndarray, domains: list[str], width: int) -> list[str]:
    order, caption = class_order(train)
    margin = max(map(len, domains)) + 2
    room = max(width - margin, 10)
    columns = np.array_split(order, min(room, len(order)))
    heights = np.stack([train[:, column].mean(1) for column in columns], 1)
    top = max(heights.max(), 2)
    levels = np.where(heights > 0, 1 + np.rint(7 * np.log(heights.clip(1)) / np.log(top)), 0).astype(int)
    repeat = min(3, room // len(columns))
    rows = ["".join(BLOCKS[level] * repeat for level in row) for row in levels]
    merged = f", about {len(order) / len(columns):.0f} to a column" if len(columns) < len(order) else ""
    return [
        f"Training images per class, on a log scale: {BLOCKS[0]} none, {BLOCKS[1]} 1, {BLOCKS[-1]} {top:,.0f}",
        *(name.ljust(margin) + row for name, row in zip(domains, rows, strict=True)),
        f"({caption}{merged})",
    ]


def _divergence(nats: np.ndarray, domains: list[str]) -> list[str]:
    pairs = [(i, j) for i, j in zip(*np.triu_indices(len(nats), 1), strict=True) if not np.isnan(nats[i, j])]
    if not pairs:
        return []
    heading = "Jensen–Shannon divergence of the labels, in nats (0 to 0.693)"
    if len(domains) <= MOST_DOMAINS_IN_A_MATRIX:
        shown = np.triu(nats) + np.tril(np.sqrt(nats))
        rows = [
            [f"{i + 1} {name}", *("-" if i == j or np.isnan(x) else f"{x:.3f}" for j, x in enumerate(shown[i]))]
            for i, name in enumerate(domains)
        ]
        numbers = [str(i + 1) for i in range(len(domains))]
        return [heading, console_table([["", *numbers], *rows]), "Below the diagonal: its square root."]
    pairs.sort(key=lambda pair: -nats[pair])
    values = {f"{domains[i]} and {domains[j]}": nats[i, j] for i, j in pairs[:5]}
    values[f"median of {len(pairs):,} pairs"] = np.median([nats[pair] for pair in pairs])
    rows = [[name, f"{value:.3f}", f"{np.sqrt(value):.3f}"] for name, value in values.items()]
    return [heading, console_table([["furthest apart", "nats", "root"], *rows])]
