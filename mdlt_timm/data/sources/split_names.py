"""The names that sources give their splits: the usual spellings, and what `--splits` says of the rest."""

import re
import shlex
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path

from mdlt_timm.data.shards.manifest import SPLITS
from mdlt_timm.data.sources.base import name_key, words
from mdlt_timm.errors import UserError, listing

DROP = "drop"
HELD_OUT = "held out"  # test, or val where there is a test split
UNNAMED = "none"  # what `--splits` calls the images that have no split
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainval", "trn"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "crossval"), "val"),
    **dict.fromkeys(("test", "testing", "tst"), "test"),
    **dict.fromkeys(("eval", "evaluation", "holdout", "heldout"), HELD_OUT),
}
# Words that leave a split's name a split's name, as in `id_val`, `PublicTest` and `train_images`.
QUALIFIERS = {
    *("id", "ood", "cis", "trans", "seen", "unseen", "public", "private", "internal", "external", "extra", "mini"),
    *("set", "split", "data", "dataset", "list", "image", "images", "img", "imgs"),
}
# A split's word that is run together with the next, as in `trainlist01` and `testdata`.
JOINED = re.compile(rf"\b({'|'.join(SPLIT_WORDS)})s?({'|'.join(sorted(QUALIFIERS - {'id'}))}|labels?|files|daten)\b")
# Names that are a split's more likely than a domain's or a class's, but say nothing of its use.
VAGUE = re.compile(r"extra|full|all|rest|unlabell?ed|query|gallery|t[res]|va|(fold|split)[_ -]?\d+", re.IGNORECASE)


def _words(name: str) -> list[str]:
    return JOINED.sub(r"\1 \2", " ".join(words(name))).split()


def split_words(name: str) -> set[str]:
    """The splits that a name has words for."""
    return {SPLIT_WORDS[word] for word in _words(name) if word in SPLIT_WORDS}


@lru_cache(maxsize=4096)
def announced(name: str) -> str | None:
    """The split that a name such as `clipart_train` or `val-0003` has a word for."""
    found = split_words(name)
    found = found - {HELD_OUT} or found
    if found == {"train", "val"}:  # val is drawn from it
        return "train"
    if found == {"test", "val"} and "dev" in words(name):  # COCO's `test-dev`
        return "test"
    return found.pop() if len(found) == 1 else None


def rest_of(name: str) -> str:
    """What a name says besides its split: `mnist` of `mnist_train_images`."""
    rest = [word for word in _words(name) if word not in SPLIT_WORDS and word not in QUALIFIERS]
    return "_".join(rest) if any(len(word) > 1 and not word.isdigit() for word in rest) else ""


class SplitNames:
    """Reads names as train, val, test or drop. With `resplit`, only drop matters."""

    def __init__(self, given: Mapping[str, str] | Iterable[str] = (), *, resplit: bool = False) -> None:
        pairs = given.items() if isinstance(given, Mapping) else [item.rpartition("=")[::2] for item in given]
        self.given: dict[str, str] = {}
        for name, use in pairs:
            meant = SPLIT_WORDS.get(use.lower(), use.lower())
            if name == "" or meant not in (*SPLITS, DROP):
                raise UserError("--splits takes NAME=train, NAME=val, NAME=test or NAME=drop, as in extra=train.")
            self.given[name_key(str(name))] = meant
        self.resplit = resplit
        self._used: set[str] = set()

    def is_given(self, name: str) -> bool:
        return bool(self.given) and name_key(name) in self.given

    def loosely(self, name: str) -> str | None:
        """The use of a name that is known to be a split's."""
        return self.given[name_key(name)] if self.is_given(name) else announced(name)

    def plainly(self, name: str) -> str | None:
        """The use of a name that says nothing else. `bullet_train` and `test tube` are no splits."""
        use = self.loosely(name)
        return use if use and (self.is_given(name) or not rest_of(name)) else None

    def in_file(self, name: str) -> str:
        """The split's name in that of a table or shard, without its extension; else nothing."""
        spaced = f" {' '.join(words(name))} "
        # A number within a name is a shard's, whatever `--splits 0=train` says.
        within = (key for key in self.given if not key.isdigit() and f" {' '.join(words(key))} " in spaced)
        given = name if self.is_given(name) else max(within, key=len, default="")
        use = announced(name)
        return given or (use if use and use != HELD_OUT else name if self.plainly(name) else "")

    def of_shard(self, file: Path, stem: str, folders_differ: bool) -> str:
        """The split's name in that of a file, or else of its folder. `my_test_run/` round all files is no split."""
        folder = file.absolute().parent.name
        return self.in_file(stem) or (self.in_file(folder) if folders_differ or self.plainly(folder) else "")

    def met(self, names: Iterable[str]) -> None:
        self._used |= {name_key(name or UNNAMED) for name in names}

    def uses(self, examples: Mapping[str, str], otherwise: str) -> dict[str, str | None]:
        """The use of each of a source's split names, which come with an image's path. "" is no split.

        `otherwise` tells the user what to do if the names are not those of splits.
        """
        uses = {name: self.loosely(name or UNNAMED) for name in examples}
        if self.resplit:
            return {name: DROP if use == DROP else None for name, use in uses.items()}
        free = next((split for split in ("test", "val") if split not in uses.values()), None)
        uses = {name: free if use == HELD_OUT else use for name, use in uses.items()}
        if strange := sorted(name for name, use in uses.items() if name and not use):
            flags = " ".join(
                f"{shlex.quote(name)}=USE" for name in list({name_key(name): name for name in strange}.values())[:4]
            )
            raise UserError(
                f"{examples[strange[0]]} has the split {strange[0]!r}, whose use is not known. Pass --splits {flags} "
                f"with train, val, test or drop as USE. {otherwise}"
            )
        if "" in uses and not uses[""] and set(uses.values()) - {None, DROP}:
            raise UserError(
                f"{examples['']} has no split, though other images have. Give it one, "
                f"or pass --splits {UNNAMED}=train (or val, test, drop) for all such images, or --resplit. "
                f"{otherwise}"
            )
        return uses

    def check_used(self) -> None:
        if unused := sorted(self.given.keys() - self._used):
            there = listing(sorted(self._used), 8)
            raise UserError(f"--splits names {listing(unused)}, but the source's splits are: {there}. Correct it.")
