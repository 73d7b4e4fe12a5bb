"""Decides each image's split from the source, the images' content and the settings, and says what it did."""

from typing import Any

import numpy as np

from mdlt_timm.data import imbalance
from mdlt_timm.data.prepare import splits
from mdlt_timm.data.prepare.catalog import NO_SPLIT, Catalog
from mdlt_timm.data.prepare.settings import PrepareSettings
from mdlt_timm.data.prepare.splits import TEST, TRAIN, VAL
from mdlt_timm.data.shards.manifest import SPLITS
from mdlt_timm.data.sources.base import position_of
from mdlt_timm.errors import UserError, listing
from mdlt_timm.runtime.progress import say


class Assignment:
    """Made before any image is read, so that a misspelled name is refused at once."""

    def __init__(self, catalog: Catalog, settings: PrepareSettings) -> None:
        self.catalog, self.settings = catalog, settings
        self.notes: dict[str, Any] = {}
        self.pair = catalog.domain * len(catalog.classes) + catalog.label
        self.directions: list[imbalance.Direction] = ["forward"] * len(catalog.domains)
        for name in settings.backward:
            self.directions[position_of("domain", name, catalog.domains)] = "backward"
        for name in settings.balanced:
            if self.directions[number := position_of("domain", name, catalog.domains)] == "backward":
                raise UserError(f"{name} is both --backward and --balanced. Choose one.")
            self.directions[number] = "balanced"
        self.zero_shot = [self._pair_named(name) for name in settings.zero_shot]
        self.given = catalog.split.max() != NO_SPLIT
        self.asked = {VAL: settings.val_per_pair, TEST: settings.test_per_pair}
        self.missing = [number for number in (VAL, TEST) if not (catalog.split == number).any()]
        for number in (VAL, TEST):
            if self.asked[number] is not None and number not in self.missing:
                raise UserError(
                    f"the source has its own {SPLITS[number]} split, which --{SPLITS[number]}-per-pair would alter. "
                    "Leave that out, or add --resplit."
                )
        self.trains = bool(catalog.split.min() <= TRAIN)
        if not self.trains:
            if settings.tail or settings.zero_shot or settings.thin_ratio or any(self.asked.values()):
                raise UserError("the source's split has no training images to draw from. Add some, or pass --resplit.")
            say("The source's split has no training images, so the shards serve `evaluate` only. --resplit makes some.")

    def _pair_named(self, name: str) -> int:
        domain, slash, label = name.partition("/")
        if not slash:
            raise UserError(f"--zero-shot {name}: name a pair as DOMAIN/CLASS.")
        domains, classes = self.catalog.domains, self.catalog.classes
        return position_of("domain", domain, domains) * len(classes) + position_of("class", label, classes)

    def __call__(self, facts: np.ndarray) -> np.ndarray:
        """Each image's position in SPLITS, or NO_SPLIT for one that is left out."""
        readable = np.flatnonzero(facts["size"])
        split = np.full(len(facts), NO_SPLIT, dtype=np.int8)
        split[readable] = self.catalog.split[readable].clip(TRAIN)
        if not (split == TRAIN if self.trains else split != NO_SPLIT).any():
            raise UserError(f"none of the {'training ' * self.trains}images can be read. Check the source and --root.")
        related = self._related(facts[readable], readable)
        if self.trains:
            self._hold_out(split, related)
        self._report_leaks(split, related)
        if self.trains:
            self._unbalance(split)
            self._report_gaps(split)
        return split

    def _related(self, facts: np.ndarray, images: np.ndarray) -> dict[str, list[np.ndarray]]:
        """The sets of images that belong in one split, by the reason."""
        seconds = self.settings.burst_seconds
        found = {
            "identical images": splits.equal(facts["pixels"]),
            "bursts": splits.bursts(self.catalog.domain[images], facts["taken"], seconds) if seconds else [],
            "groups": splits.named(self.catalog.groups[image] for image in images.tolist()),
        }
        return {kind: [images[members] for members in sets] for kind, sets in found.items() if sets}

    def _hold_out(self, split: np.ndarray, related: dict[str, list[np.ndarray]]) -> None:
        """Take the splits that the source lacks from its training images."""
        pool = np.flatnonzero(split == TRAIN)
        sizes = dict(zip((VAL, TEST), splits.default_sizes(self.pair[pool]), strict=True))
        sizes |= {number: size for number, size in self.asked.items() if size is not None}
        sizes = {number: size for number, size in sizes.items() if size and number in self.missing}
        if not sizes:
            return
        group = splits.connect(len(split), (members for sets in related.values() for members in sets))
        split[pool] = splits.hold_out(
            self.pair[pool],
            group[pool],
            pinned=np.isin(group[pool], group[split > TRAIN]),
            val=sizes.get(VAL, 0),
            test=sizes.get(TEST, 0),
            share=1 / 2 if any(self.asked.values()) else 1 / 3,
            seed=self.settings.seed,
        )
        self.notes["held_out_per_pair"] = {SPLITS[number]: size for number, size in sizes.items()}
        for kind, sets in related.items():
            images, largest = sum(map(len, sets)), max(map(len, sets))
            self.notes.setdefault("grouped", {})[kind] = {"sets": len(sets), "images": images, "largest": largest}
            say(f"Kept within one split, as {kind}: {images:,} images in {len(sets):,} sets of up to {largest:,}.")
        for number, size in sizes.items():
            name = SPLITS[number]
            if not (split == number).any():
                mend = "use smaller groups (--group, --burst-seconds), " if related else ""
                raise UserError(
                    f"no image can be spared for the {name} split without starving training or leaking into it. "
                    f"Add images, {mend}or give a split of your own."
                )
            lead = f"The source has no {name} split, so its training images give" if self.given else f"{name} takes"
            say(f"{lead} about {size} of each domain and class, fewer of small pairs (--{name}-per-pair).")

    def _report_leaks(self, split: np.ndarray, related: dict[str, list[np.ndarray]]) -> None:
        """What only the user can mend: a given split that leaks, and one picture in two classes."""
        for kind, sets in related.items():
            if count := self._warn(sets, split, f"{kind} lie in more than one of the given splits, which are kept"):
                self.notes.setdefault("across_splits", {})[kind] = count
        if count := self._warn(related.get("identical images", []), self.catalog.label, "copies differ in class"):
            self.notes["identical_in_two_classes"] = count

    def _warn(self, sets: list[np.ndarray], value: np.ndarray, problem: str) -> int:
        mixed = [members for members in sets if np.ptp(value[members])]
        if mixed:
            ends = [members[[value[members].argmin(), value[members].argmax()]] for members in mixed]
            examples = listing((f"{self.catalog.paths[one]} with {self.catalog.paths[two]}" for one, two in ends), 3)
            say(f"Warning: {problem}: {examples}.")
        return len(mixed)

    def _report_gaps(self, split: np.ndarray) -> None:
        """What a model of these shards cannot learn, and what its accuracy will say nothing about."""
        if absent := [SPLITS[number] for number in (VAL, TEST) if not (split == number).any()]:
            say(f"Warning: there is no {' or '.join(absent)} split, and `mdlt train` needs val and test.")
        catalog = self.catalog
        for what, names, numbers, number, so in (
            ("classes", catalog.classes, catalog.label, TRAIN, "a model cannot learn them"),
            ("classes", catalog.classes, catalog.label, TEST, "accuracy leaves them out"),
            ("domains", catalog.domains, catalog.domain, TEST, "accuracy leaves them out"),
        ):
            lacking = np.flatnonzero(np.bincount(numbers[split == number], minlength=len(names)) == 0)
            if 0 < len(lacking) < len(names):
                which = listing(names[each] for each in lacking)
                say(f"Warning: {len(lacking):,} of the {what} have no {SPLITS[number]} image, so {so}: {which}.")

    def _unbalance(self, split: np.ndarray) -> None:
        settings, catalog = self.settings, self.catalog
        rows = before = np.flatnonzero(split == TRAIN)
        if settings.tail:
            keep = imbalance.tail(
                catalog.domain[rows],
                catalog.label[rows],
                shape=settings.tail,
                ratio=settings.tail_ratio,
                head=settings.head,
                directions=self.directions,
                classes=len(catalog.classes),
                seed=settings.seed,
            )
            rows = rows[keep]
        rows = rows[~np.isin(self.pair[rows], self.zero_shot)]
        if settings.thin_ratio:
            domain, label, ratio = catalog.domain[rows], catalog.label[rows], settings.thin_ratio
            rows = rows[imbalance.thin(domain, label, ratio=ratio, classes=settings.thin_classes, seed=settings.seed)]
        if not len(rows):
            raise UserError("--zero-shot leaves no training image. Name fewer pairs.")
        if removed := len(before) - len(rows):
            split[np.setdiff1d(before, rows)] = NO_SPLIT
            self.notes["removed_for_imbalance"] = removed
            say(f"Left out {removed:,} training images to make the imbalance.")

    @property
    def as_given(self) -> bool:
        """Whether the source's own split came through unchanged."""
        return not self.notes.keys() & {"held_out_per_pair", "removed_for_imbalance"}
