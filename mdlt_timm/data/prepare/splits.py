"""Deals whole groups, or whole domains, to val and test.

Each stands in line by a key that follows from its own content or name. Test takes the front of the line and val what
comes next, so more data moves few of them, and those mostly from test to val and from val to train.
"""

from typing import NamedTuple

import numpy as np

from mdlt_timm.data.prepare.quotas import quotas

TRAIN, VAL, TEST = range(3)
FREE = 3
# How much of a class may be gone once a split is filled. Groups of several classes can take more than a quota.
MOST_HELD = {TEST: 1 / 3, VAL: 1 / 2}
LEAST_TRAINED = 1 / 4  # of a class, even where that leaves it out of val or test
DOMAIN_SHARES = {TEST: 0.2, VAL: 0.1}  # of the domains, and of the images
LEAST_LEFT = {TEST: 1 / 2, VAL: 1 / 4}  # of the images, once a split has its domains


class Images(NamedTuple):
    domain: np.ndarray
    label: np.ndarray
    group: np.ndarray
    key: np.ndarray  # the group's


def deal_groups(images: Images, split: np.ndarray, *, val: int | None, test: int | None) -> np.ndarray:
    """`split` with its FREE images dealt. `val` and `test` are images per pair: None for the default, 0 for none."""
    classes, free = images.label.max() + 1, split == FREE
    pairs, pair, size = np.unique(images.domain * classes + images.label, return_inverse=True, return_counts=True)
    quota = dict(zip((VAL, TEST), quotas(pairs % classes, size, val, test), strict=True))
    if not free.any():
        return split
    if np.isin(split, (VAL, TEST)).any():  # of a kept split: the new images make up what it lacks, with at most half
        share = np.bincount(pair, free) / 2 / (quota[VAL] + quota[TEST]).clip(1e-9)
        quota = {to: (each - np.bincount(pair, split == to)).clip(0, each * share) for to, each in quota.items()}
    wanted = {to: np.bincount(pairs % classes, each) for to, each in quota.items()}

    # A line has one entry for each group and pair that it has images of.
    _, first, count = np.unique(images.group[free] * len(pairs) + pair[free], return_index=True, return_counts=True)
    entry, pair = Images(*(column[free][first] for column in images)), pair[free][first]
    outsize = (
        count > np.maximum(2 * (wanted[TEST] + wanted[VAL]), 4 * _typical(entry.label, count, classes))[entry.label]
    )
    order = np.lexsort((entry.key, outsize, pair))
    before = count[order].cumsum() - count[order]
    middle = (before - before[np.searchsorted(pair[order], pair[order])] + count[order] / 2)[np.argsort(order)]

    dealer = _Dealer(images, split, val != 0)
    for to, reach in ((TEST, quota[TEST]), (VAL, quota[TEST] + quota[VAL])):
        if {VAL: val, TEST: test}[to] != 0:
            # Pairs take turns in proportion to their quotas, as parties do for seats under Sainte-Laguë's rule.
            line = np.lexsort((entry.key, (middle / reach[pair].clip(1e-9)).round(9), outsize))
            dealer.fill(to, Images(*(column[line] for column in entry)), wanted[to])
    return np.where(free, dealer.chosen[images.group], split)


def _typical(label: np.ndarray, count: np.ndarray, classes: int) -> np.ndarray:
    """The geometric mean of `count`, by class."""
    return np.exp(np.bincount(label, np.log(count), classes) / np.bincount(label, minlength=classes).clip(1))


class _Dealer:
    def __init__(self, images: Images, split: np.ndarray, has_val: bool) -> None:
        self.images, self.split, self.has_val = images, split, has_val
        self.classes = classes = images.label.max() + 1
        self.chosen = np.full(images.group.max() + 1, TRAIN, dtype=np.int8)
        self.size = np.bincount(images.label)
        self.held = {to: np.bincount(images.label[split == to], minlength=classes).tolist() for to in (VAL, TEST)}
        trains = ~np.isin(split, (VAL, TEST))
        parts = np.unique((images.group * classes + images.label)[trains])
        self.groups_left = np.bincount(parts % classes, minlength=classes).tolist()
        parts, counts = np.unique((images.group * classes + images.label)[split == FREE], return_counts=True)
        self.starts = np.searchsorted(parts // classes, np.arange(len(self.chosen) + 1))
        self.parts = np.stack([parts % classes, counts], 1)

    def fill(self, to: int, line: Images, wanted: np.ndarray) -> None:
        """Each class takes groups while they bring it closer to what it wants; then what is still absent takes one."""
        held, target = self.held[to], (self.held[to] + wanted).tolist()
        most = np.maximum(np.add(self.held[VAL], self.held[TEST]) + wanted.round(), MOST_HELD[to] * self.size).tolist()
        full = [False] * self.classes
        for group, label in zip(line.group.tolist(), line.label.tolist(), strict=True):
            if not full[label] and self.chosen[group] == TRAIN:
                full[label] = held[label] > 0 and held[label] + self._counts(group)[label] / 2 >= target[label]
                if not full[label]:
                    self._move(group, to, most)

        last_resort = (self.size * (1 - LEAST_TRAINED)).tolist()
        absent = np.flatnonzero(np.array(held)[line.label] == 0)
        group_size = np.bincount(self.images.group)
        absent = absent[np.lexsort((group_size[line.group[absent]], self.size[line.label[absent]]))]
        for group, label in zip(line.group[absent].tolist(), line.label[absent].tolist(), strict=True):
            if not held[label]:
                self._move(group, to, last_resort)

        if to == TEST:  # accuracy is a mean over domains
            now = np.where(self.split == FREE, self.chosen[self.images.group], self.split)
            tested = np.bincount(self.images.domain, now == TEST) > 0
            groups = np.bincount(np.unique(line.group * len(tested) + line.domain) % len(tested), minlength=len(tested))
            absent = np.flatnonzero((~tested & (groups >= 3))[line.domain])
            for group, domain in zip(line.group[absent].tolist(), line.domain[absent].tolist(), strict=True):
                tested[domain] = tested[domain] or self._move(group, to, most)

    def _counts(self, group: int) -> dict[int, int]:
        return dict(self.parts[self.starts[group] : self.starts[group + 1]].tolist())

    def _move(self, group: int, to: int, most: list[float]) -> bool:
        """Unless a class would lose more than its `most`, its last training group, or the one that val needs."""
        if self.chosen[group] != TRAIN:
            return False
        counts, val, test = self._counts(group), self.held[VAL], self.held[TEST]
        for label, count in counts.items():
            for_val = to == TEST and self.has_val and test[label] > 0 and not val[label]
            if val[label] + test[label] + count > most[label] + 1e-6 or self.groups_left[label] <= 1 + for_val:
                return False
        self.chosen[group] = to
        for label, count in counts.items():
            self.held[to][label] += count
            self.groups_left[label] -= 1
        return True


def deal_domains(images: Images, split: np.ndarray, key: np.ndarray) -> np.ndarray:
    """Each domain's split, given its `key`. One with images that are not FREE stays where most of them are."""
    count = np.zeros((len(key), images.label.max() + 1), dtype=np.int64)
    np.add.at(count, (images.domain, images.label), 1)
    size = count.sum(1)
    kept = np.stack([np.bincount(images.domain[split == to], minlength=len(key)) for to in (TRAIN, VAL, TEST)])
    chosen = kept.argmax(0)
    line = [domain for domain in np.argsort(key).tolist() if size[domain] and not kept[:, domain].any()]
    for to, share in DOMAIN_SHARES.items():
        left = count[chosen == TRAIN].sum(0)
        for domain in line:
            taken = size[chosen == to]
            if len(taken) >= max(1, round(share * len(key))) and taken.sum() + size[domain] / 2 >= share * size.sum():
                break
            spares_classes = (left > count[domain])[count[domain] > 0].all()
            if chosen[domain] == TRAIN and spares_classes and left.sum() - size[domain] >= size.sum() / 2:
                chosen[domain] = to
                left -= count[domain]
        rest = [domain for domain in line if chosen[domain] == TRAIN]
        if rest and not (chosen == to).any() and np.count_nonzero(size[chosen == TRAIN]) > 1:
            # No domain can be spared, so of those that leave enough, the one that takes the fewest classes goes.
            starves = left.sum() - size < LEAST_LEFT[to] * size.sum()
            lost = ((count == left) & (count > 0)).sum(1)
            chosen[min(rest, key=lambda domain: (starves[domain], lost[domain], size[domain] > left.sum() / 2))] = to
    return chosen
