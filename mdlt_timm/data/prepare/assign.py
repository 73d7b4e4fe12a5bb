"""Decides each image's split from the source, the images' content and the settings, and says what it did."""

from typing import Any

import numpy as np

from mdlt_timm.data import imbalance
from mdlt_timm.data.prepare import splits
from mdlt_timm.data.prepare.catalog import NO_SPLIT, Catalog
from mdlt_timm.data.prepare.convert import Converted
from mdlt_timm.data.prepare.grouping import IDENTICAL, NEAR, Groups
from mdlt_timm.data.prepare.kept import kept_splits
from mdlt_timm.data.prepare.settings import PrepareSettings
from mdlt_timm.data.prepare.splits import TEST, TRAIN, VAL
from mdlt_timm.data.shards.manifest import SPLITS
from mdlt_timm.data.shards.reader import Shards
from mdlt_timm.data.sources.base import position_of
from mdlt_timm.errors import UserError, listing
from mdlt_timm.runtime import rng
from mdlt_timm.runtime.progress import say


class Assignment:
    """Made before any image is read, so that a misspelled name is refused at once."""

    def __init__(self, catalog: Catalog, settings: PrepareSettings, old: Shards | None) -> None:
        self.catalog, self.settings, self.old = catalog, settings, old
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
        self.unseen_domains = settings.unseen_domains or bool(old and old.manifest.unseen_domains)
        if self.unseen_domains:
            self._check_unseen_domains()
        self.trains = bool(catalog.split.min() <= TRAIN)
        if not self.trains:
            if settings.tail or settings.zero_shot or settings.thin_ratio or any(self.asked.values()):
                raise UserError("the source's split has no training images to draw from. Add some, or pass --resplit.")
            say("The source's split has no training images, so the shards serve `evaluate` only. --resplit makes some.")

    def _check_unseen_domains(self) -> None:
        if self.given:
            raise UserError("the source has its own split, which --unseen-domains would alter. Add --resplit.")
        if any(size is not None for size in self.asked.values()):
            raise UserError("--unseen-domains holds out whole domains. Leave out --val-per-pair and --test-per-pair.")
        if self.old and not self.old.manifest.unseen_domains:
            raise UserError("the old shards train on every domain. Leave out --keep-split or --unseen-domains.")
        if (count := len(self.catalog.domains)) < 3:
            raise UserError(
                f"--unseen-domains needs 3 domains, for train, val and test, and the source has {count}. "
                "Name their column with --domain-column, or leave it out."
            )

    def _pair_named(self, name: str) -> int:
        domain, slash, label = name.partition("/")
        if not slash:
            raise UserError(f"--zero-shot {name}: name a pair as DOMAIN/CLASS.")
        domains, classes = self.catalog.domains, self.catalog.classes
        return position_of("domain", domain, domains) * len(classes) + position_of("class", label, classes)

    def __call__(self, converted: Converted, groups: Groups) -> np.ndarray:
        """Each image's position in SPLITS, or NO_SPLIT for one that is left out."""
        split = np.where(converted.facts["size"] > 0, self.catalog.split.clip(TRAIN), NO_SPLIT).astype(np.int8)
        if not (split == TRAIN if self.trains else split != NO_SPLIT).any():
            raise UserError(f"none of the {'training ' * self.trains}images can be read. Check the source and --root.")
        drawn = [number for number in self.missing if self.asked[number] != 0 and self.trains]
        self._report_groups(groups, quietly=not drawn)
        pool = np.flatnonzero(split == TRAIN)
        # A group that reaches into a given val or test split has nothing more to give.
        free = (split == TRAIN) & ~np.isin(groups.number, groups.number[split > TRAIN])
        if self.old:
            self._keep(split, free, kept_splits(self.old, self.catalog, converted, groups), drawn)
        if drawn:
            key = groups.keys(self.settings.seed)
            images = splits.Images(
                *(each[pool] for each in (self.catalog.domain, self.catalog.label, groups.number, key))
            )
            deal = self._deal_domains if self.unseen_domains else self._deal_groups
            split[pool] = deal(images, np.where(free, splits.FREE, split)[pool], drawn)
            self._report_drawn(split, drawn, bool(groups.sets))
        self._report_leaks(split, groups.sets)
        if self.trains:
            self._unbalance(split)
            self._report_gaps(split)
        return split

    def _keep(self, split: np.ndarray, free: np.ndarray, kept: np.ndarray, drawn: list[int]) -> None:
        known = (kept != NO_SPLIT) & (split != NO_SPLIT)
        moved = np.flatnonzero(known & (kept != split) & ~((split == TRAIN) & np.isin(kept, drawn)))
        if len(moved):
            fix = "add --resplit" if self.given else "--val-per-pair 0 and --test-per-pair 0"
            raise UserError(
                f"{self.catalog.paths[moved[0]]} belongs to {SPLITS[kept[moved[0]]]} by the old shards, but to "
                f"{SPLITS[split[moved[0]]]} here. Leave out --keep-split, or {fix}."
            )
        if not known.any():
            raise UserError("--keep-split names shards that hold none of these images. Name others, or leave it out.")
        split[known], free[known] = kept[known], False
        self.notes["kept_split"] = int(known.sum())
        say(f"{known.sum():,} images keep the split that they or their group had. {free.sum():,} new ones are dealt.")

    def _deal_groups(self, images: splits.Images, split: np.ndarray, drawn: list[int]) -> np.ndarray:
        sizes = {number: self.asked[number] if number in drawn else 0 for number in (VAL, TEST)}
        return splits.deal_groups(images, split, val=sizes[VAL], test=sizes[TEST])

    def _deal_domains(self, images: splits.Images, split: np.ndarray, drawn: list[int]) -> np.ndarray:
        names = self.catalog.domains
        key = np.array([rng.key(self.settings.seed, "domain", name) for name in names])
        of_domain = splits.deal_domains(images, split, key)
        for number in drawn:
            which = [names[each] for each in np.flatnonzero(of_domain == number)]
            say(f"Held out for {SPLITS[number]}, {len(which):,} of {len(names):,} domains: {listing(which, 8)}.")
        split = of_domain[images.domain]
        # A group across domains stays in the first split that it reaches; its other images would leak.
        first = np.full(images.group.max() + 1, TEST)
        np.minimum.at(first, images.group, split)
        if leaking := int((split != first[images.group]).sum()):
            self.notes["grouped_with_another_split"] = leaking
            say(f"Left out {leaking:,} val and test images that are grouped with images of another split's domain.")
        return np.where(split == first[images.group], split, NO_SPLIT)

    def _report_groups(self, groups: Groups, quietly: bool) -> None:
        if alike := int(groups.look_alike.sum()):
            self.notes["look_alikes"] = alike
            say(f"{alike:,} images look like most others of their class and domain, so they are not taken for copies.")
        for kind, sets in groups.sets.items():
            images, largest = sum(map(len, sets)), max(sets, key=len)
            self.notes.setdefault("grouped", {})[kind] = {"sets": len(sets), "images": images, "largest": len(largest)}
            if not quietly:
                example = " with ".join(self.catalog.paths[image] for image in largest[:2])
                how_many = (
                    f"{images:,} images in {len(sets):,} {'sets of up to' if sets[1:] else 'set of'} {len(largest):,}"
                )
                say(f"Kept within one split, as {kind}: {how_many}, such as {example}.")

    def _report_drawn(self, split: np.ndarray, drawn: list[int], grouped: bool) -> None:
        for number in drawn:
            name, labels = SPLITS[number], self.catalog.label[split == number]
            if not len(labels):
                fix = "use smaller groups (--group none, --burst-seconds 0), " * grouped
                raise UserError(
                    f"no image can be spared for the {name} split without starving training or leaking into it. "
                    f"Add images, {fix}or give a split of your own."
                )
            self.notes.setdefault("held_out", {})[name] = len(labels)
            counts = np.unique(labels, return_counts=True)[1]
            lead = f"The source has no {name} split, so its training images give" if self.given else f"{name} takes"
            each = f"{counts.min():,} to {counts.max():,}" if np.ptp(counts) else f"{counts[0]:,}"
            say(f"{lead} {len(labels):,} images: {each} of each of {len(counts):,} classes.")

    def _report_leaks(self, split: np.ndarray, related: dict[str, list[np.ndarray]]) -> None:
        """What only the user can fix: a given split that leaks, and one picture in two classes."""
        for kind, sets in related.items():
            sets = [stored for members in sets if len(stored := members[split[members] != NO_SPLIT])]
            if count := self._warn(sets, split, f"{kind} lie in more than one of the given splits, which are kept"):
                self.notes.setdefault("across_splits", {})[kind] = count
        copies = related.get(IDENTICAL, []) + related.get(NEAR, [])
        if count := self._warn(copies, self.catalog.label, "copies differ in class"):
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
        )[: 3 - self.unseen_domains]:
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
        return not self.notes.keys() & {"held_out", "removed_for_imbalance"}
