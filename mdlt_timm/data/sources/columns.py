"""Which column holds the path, label, domain, split and group: as named, by a usual name, or by content."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from itertools import compress
from pathlib import PurePath

from mdlt_timm.data.images import is_image
from mdlt_timm.data.sources.base import folder_of, name_key, words
from mdlt_timm.data.sources.cells import TRUE, URL, is_tick, tidied
from mdlt_timm.data.sources.column_names import FOLDERS, FREE_TEXT, IDS, RANKS, SWITCH, USUAL, column_key, is_known
from mdlt_timm.data.sources.reading import Reading
from mdlt_timm.data.sources.split_names import SPLIT_WORDS, split_words
from mdlt_timm.data.sources.table import NUMBER, SEVERAL, Table
from mdlt_timm.errors import UserError, listing, unknown
from mdlt_timm.runtime.progress import say


class Columns:
    """A table's cells by role, in `cells`; `titles` has the columns that they came from."""

    def __init__(
        self, table: Table, reading: Reading, needed: str | None, *, images: bool = False, alone: bool = True
    ) -> None:
        """The role `needed` must have a column. With `images`, the rows come with their images, and need no path.

        Unless the table is `alone`, a column that the user named may be another table's; `absent` then has the error.
        """
        self.table, self.reading, self.images = table, reading, images
        self.names = table.header or [str(number) for number in range(1, len(table.cells) + 1)]
        self.values = cache(lambda at: set(table.cells[at]) - {""})
        self.free = list(range(len(self.names)))
        self.cells: dict[str, list[str]] = {}
        self.titles: dict[str, str] = {}
        self.classes = table.classes
        named = {**table.roles, **reading.columns}
        if not table.header:  # names are meant for the other tables
            named = {role: column for role, column in named.items() if re.fullmatch(r"[\d+]*", column)}
        self.absent: dict[str, UserError] = {}
        for role, column in named.items():
            try:
                if column:
                    self._take(role, *self._named(column))
            except UserError as error:
                if alone:
                    raise
                self.absent[role] = error
        for role in ("path", "split", "domain", "group", "label"):
            if role not in named or (role == "path" and role in self.absent):
                getattr(self, f"_find_{role}")()
        if needed and needed not in self.cells:
            if needed in self.absent:
                raise self.absent[needed]
            there = listing(self.names, 12) or "(nothing)"
            raise UserError(f"{table.name} has no {needed} column among {there}. Name it with --{needed}-column.")
        for role in self.cells.keys() - {"path"}:
            plural = self.titles[role].lower().endswith(("labels", "tags"))
            self.cells[role] = tidied(self.cells[role], role, plural=plural)

    def of(self, role: str) -> list[str]:
        return self.cells.get(role) or [""] * len(self.table)

    def announce(self) -> None:
        """Say what was found, so that a wrong guess is seen."""
        roles = [f"{role}s from {self.titles[role]}" for role in ("label", "domain", "split") if role in self.titles]
        if "group" in self.titles:
            roles.append(f"images with the same {self.titles['group']} stay in one split (--group none parts them)")
        if roles and (self.table.header or len(self.names) > 2):
            say(f"{PurePath(self.table.name).name}: {', '.join(roles)}.")

    def _at(self, name: str) -> int | None:
        """The column with this name, spelled as closely as there is one."""
        for key in (name_key, column_key):
            if found := [at for at, column in enumerate(self.names) if column and key(column) == key(name)]:
                if key is name_key and len(found) > 1:
                    raise UserError(f"{self.table.name} has two columns called {self.names[found[0]]!r}. Rename one.")
                return found[0]
        return None

    def _usual(self, names: Sequence[str]) -> list[int]:
        return [at for at in dict.fromkeys(map(self._at, names)) if at in self.free and at is not None]

    def _named(self, column: str) -> list[int]:
        """`genus+species` names two."""
        names = [column] if "+" not in column or name_key(column) in map(name_key, self.names) else column.split("+")
        found = []
        for name in names:
            if (at := self._at(name)) is None:
                raise UserError(f"{self.table.name}: {unknown('column', name, self.names)}")
            found.append(at)
        return found

    def _take(self, role: str, *columns: int, cells: list[str] | None = None) -> None:
        if cells is None:
            cells = self.table.cells[columns[0]]
            if role == "label" and len(columns) > 1 and all(map(self._is_binary, columns)):
                cells, self.classes = self._ticked(columns), [self.names[at] for at in columns]
            elif len(columns) > 1:
                rows = zip(*(self.table.cells[at] for at in columns), strict=True)
                cells = [("/" if role != "label" else " ").join(filter(None, row)) for row in rows]
        title = listing([self.names[at] for at in columns], 3).replace(", ", "+")
        self.cells[role], self.titles[role] = cells, title if self.table.header else f"column {title}"
        self.free = [at for at in self.free if at not in columns]

    def _mostly(self, at: int, test: Callable[[str], object]) -> bool:
        cells = self.table.cells[at]
        sample = list(filter(None, cells[:: len(cells) // 200 + 1]))
        return 2 * sum(map(bool, map(test, sample))) > len(sample)

    def _is_binary(self, at: int) -> bool:
        return bool(self.names[at]) and all(map(is_tick, self.values(at)))

    def _find_path(self) -> None:
        if self.images:
            for at in self._usual(USUAL["path"])[:1]:
                self._take("path", at)
            return
        usual, images = self._usual(USUAL["path"]), [at for at in self.free if self._mostly(at, is_image)]
        local = [at for at in usual + images if not self._mostly(at, URL.match)]
        folders = self._usual(FOLDERS)
        first = [0] if self.free and not self.table.header else []
        choices = [at for at in local if at in images] + [at for at in local if at not in folders]
        if not (choices := choices + self._usual(IDS) + usual + images + first):
            return
        at = choices[0]
        bare = not any("/" in cell or "\\" in cell for cell in self.values(at))
        # Timelapse and others keep the folder in a column of its own.
        folders += [other for other in local if other in usual and other not in images and at in images]
        folders = [other for other in folders if other != at and self._is_folder(other)]
        urls = [other for other in self.free if self._mostly(other, lambda cell: URL.match(cell) and is_image(cell))]
        if bare and urls and not folders and at not in urls:  # a download is named after the URL, or as it was uploaded
            self._take("alias", at)
            self._take("path", urls[0])
        else:
            self._take("path", *folders[:1] * bare, at)

    def _is_folder(self, at: int) -> bool:
        return column_key(self.names[at]) in map(column_key, FOLDERS) or self._mostly(at, re.compile(r"[/\\]").search)

    def _find_split(self) -> None:
        splits = self.reading.splits
        worded = [at for at in self.free if {"split", "partition"} & set(words(self.names[at]))]
        worded += [at for at in self.free if {"train", "test"} <= split_words(self.names[at])]
        for at in self._usual(USUAL["split"]) + [at for at in worded if 1 < len(self.values(at)) <= 10]:
            return self._take("split", at)
        if switches := self._switches():
            return self._take_switches(switches)
        for at in (at for at in self.free if FREE_TEXT.isdisjoint(words(self.names[at]))):
            if len(values := self.values(at)) <= 10 and not is_known(self.names[at], {}, "label", "domain"):
                uses = [splits.plainly(value) for value in values if not value.isdigit()]
                if "test" in uses or len(set(uses) - {None}) > 1 or (uses and all(uses) and set(uses) != {"train"}):
                    return self._take("split", at)
        return None

    def _switches(self) -> dict[int, str]:
        """The columns such as `is_test`, each with its split."""
        labelled = "label" in self.cells or self._usual(USUAL["label"])  # among one-hot columns, `train` is a vehicle
        found, sure = {}, False
        for at in self.free:
            if (name := SWITCH.fullmatch(column_key(self.names[at]))) and self.values(at):
                worded = name["verb"] or name["noun"]
                if (self._is_binary(at) and (worded or labelled)) or (name["verb"] and len(self.values(at)) <= 2):
                    found[at] = name["split"] if name["split"] == "holdout" else SPLIT_WORDS[name["split"]]
                    sure |= bool(worded) or found[at] != "val"  # a lone `valid` says that the row is
        return found if sure else {}

    def _take_switches(self, switches: dict[int, str]) -> None:
        """Of the splits ticked, the furthest from training holds. Other marks stay as they are, to be asked about."""
        for at in switches:
            if not self._is_binary(at):
                return self._take("split", at)
        unticked = next((split for split in ("train", "test", "val") if split not in switches.values()), "")
        order = sorted(switches, key=lambda at: ("test", "holdout", "val", "train").index(switches[at]))
        cells = [
            next(compress(map(switches.__getitem__, order), map(TRUE.fullmatch, row)), unticked if any(row) else "")
            for row in zip(*(self.table.cells[at] for at in order), strict=True)
        ]
        return self._take("split", *switches, cells=cells)

    def _find_domain(self) -> None:
        for at in self._usual(USUAL["domain"]):
            # A `location` may be the file's, or each photo's own coordinates.
            own = len(self.values(at)) > max(20, len(self.table) / 2) or self._mostly(at, is_image)
            if self.values(at) and (at in self._usual(USUAL["domain"][:4]) or not (own or self._mostly(at, URL.match))):
                return self._take("domain", at)
        return None

    def _find_group(self) -> None:
        """The widest kind of group. Where that is blank, as a patient often is, the next kind stands in."""
        found = [at for at in self._usual(USUAL["group"]) if len(self.values(at)) > 1]
        if not found:
            return
        cells, used = tidied(self.table.cells[found[0]], "group"), found[:1]
        for at in found[1:]:
            if not all(cells):
                others = tidied(self.table.cells[at], "group")
                cells = [
                    cell or (other and f"{self.names[at]} {other}") for cell, other in zip(cells, others, strict=True)
                ]
                used.append(at)
        self._take("group", *used, cells=cells)

    def _find_label(self) -> None:
        ranks = self._usual(RANKS)
        usual = [at for at in self._usual(USUAL["label"]) if self.values(at)]
        usual = [at for at in usual if column_key(self.names[at]) != "y" or self._at("x") is None]
        species = self._usual(("common_name", "scientific_name", "species"))
        # In a taxonomy, `class` is Aves or Mammalia.
        taxonomy = any(column_key(self.names[at]) != "class" or self.values(at) & {"Aves", "Mammalia"} for at in ranks)
        if species and taxonomy:
            usual = [at for at in usual if at not in ranks]
        if species and (taxonomy or self._at("is_blank") is not None) and (not usual or usual[0] in species):
            self._take("label", species[0], cells=self._taxa(species + ranks))
        elif usual:
            fullest = max(species or usual, key=lambda at: (sum(map(bool, self.table.cells[at])), -usual.count(at)))
            self._take("label", fullest if usual[0] in species and "" in self.table.cells[usual[0]] else usual[0])
        elif not self.table.header:
            self._label_without_header()
        elif len(binary := [at for at in self.free if self.names[at] and self._mostly(at, is_tick)]) > 1:
            self._one_hot(binary)
        elif len(self.names) == 2 and self.free and len(set(map(folder_of, self.cells.get("path", [])))) == 1:
            self._take("label", self.free[0])

    def _taxa(self, columns: list[int]) -> list[str]:
        """The finest name that each row has."""
        names = [tidied(self.table.cells[at], "label") for at in columns]
        species, genus, blank = map(self._at, ("species", "genus", "is_blank"))
        if species in columns and genus is not None:
            pairs = zip(self.table.cells[genus], names[columns.index(species)], strict=True)
            names[columns.index(species)] = [
                f"{first} {name}".strip() if name.islower() else name for first, name in pairs
            ]
        if blank is not None:
            names.append(["Blank" if TRUE.fullmatch(cell) else "" for cell in self.table.cells[blank]])
        return [next(filter(None, row), "") for row in zip(*names, strict=True)]

    def _label_without_header(self) -> None:
        """The one column that is left, the one that goes with the class folders, or a list's number after the path."""
        left = [at for at in self.free if self.values(at)]
        left = [at for at in left if len(self.values(at)) < max(len(self.table), 10)] or left  # no ids
        if len(left) < 2:
            return self._take("label", *left) if left else None
        numbers = [at for at in left if all(map(NUMBER.fullmatch, self.values(at)))]
        cells = self.table.cells
        folders = [folder_of(path.replace("\\", "/")) for path in self.of("path")]

        def decides(one: list[str], other: list[str]) -> bool:
            return len(set(zip(one, other, strict=True))) == len(set(one))

        # Folders may be sites. They are the classes only if they leave no column unexplained.
        by_folder = all(decides(folders, cells[at]) for at in left)
        names = [folder.rpartition("/")[2] for folder in folders] if by_folder else cells[left[0]]
        same = [at for at in left if decides(names, cells[at]) and decides(cells[at], names)]
        if same and (by_folder or same == left):
            return self._take("label", min(same, key=numbers.__contains__))
        if self.table.is_list and left[0] in numbers:
            return self._take("label", left[0])
        first = ", ".join(f"{at + 1} is {cells[at][0]!r}" for at in left[:5])
        raise UserError(
            f"{self.table.name} has no header, and several columns could be the label: in its first row, {first}. "
            f"Pass --label-column {left[0] + 1} or another number (and --domain-column), or "
            f"{left[0] + 1}+{left[1] + 1} for a name of two words."
        )

    def _ticked(self, columns: Sequence[int]) -> list[str]:
        ticks: list[list[str]] = [[] for _ in range(len(self.table))]
        for at in columns:
            true = set(filter(TRUE.fullmatch, self.values(at)))
            for names in compress(ticks, map(true.__contains__, self.table.cells[at])):
                names.append(self.names[at])
        return list(map(SEVERAL.join, ticks))

    def _one_hot(self, binary: list[int]) -> None:
        """A column of 0 and 1 for each class. Those of weights or flags may follow."""
        empty = [at for at in self.free if binary[0] < at < binary[-1] and not self.values(at) and self.names[at]]
        binary = sorted(binary + empty)
        names = [self.names[at] for at in binary]
        odd = [cell for at in binary for cell in sorted(self.values(at)) if not is_tick(cell)]
        if not odd:
            ticked = Counter(self._ticked(binary))
            position = {name: number for number, name in enumerate(names)}
            rows = [[position[name] for name in cell.split(SEVERAL) if name] for cell in ticked]
            # The columns up to the last that is some row's first tick, if no row has two ticks among them.
            stop = max(row[0] + 1 if row else 0 for row in rows)
            if stop > 1 and all(row and min(row[1:], default=stop) >= stop for row in rows):
                return self._take("label", *binary[:stop])
            single = sum(count for cell, count in ticked.items() if cell and SEVERAL not in cell)
            if single > len(self.table) / 2 and ticked[""] <= len(self.table) / 10:
                return self._take("label", *binary)
        raise UserError(
            f"{self.table.name} has columns of 0 and 1 that are not one-hot: {listing(names, 6)}"
            f"{f' (one cell holds {odd[0]!r})' if odd else ''}. Pass --label-column "
            f"with one of them, with several as in '{names[0]}+{names[1]}', or with none to use the folders."
        )
