"""What the folders of a table's images say that its rows don't. A cell always beats a folder."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

from mdlt_timm.data.sources.base import folder_of, name_key
from mdlt_timm.data.sources.folders import check_guess
from mdlt_timm.data.sources.levels import PERSON, Meaning, meanings, with_test
from mdlt_timm.data.sources.reading import Reading
from mdlt_timm.data.sources.rows import SourceRow, share_no_class
from mdlt_timm.data.sources.split_names import SplitNames, announced
from mdlt_timm.data.sources.table import NUMBER
from mdlt_timm.errors import UserError
from mdlt_timm.runtime.progress import say

AGREEING = 0.8  # the share of labels that must be their folder's usual one, for the folders to be the classes


def completed(
    name: str, rows: list[SourceRow], reading: Reading, *, only_train_by_name: bool = False
) -> tuple[list[SourceRow], list[str]]:
    """The rows with what they lack, and the classes' order if numbers give one.

    `only_train_by_name` says that the one split is that of a name like `train_labels.csv`, which folders overrule.
    """
    has_labels, has_domains, has_splits, has_groups = (any(row[at] for row in rows) for at in range(1, 5))
    # With splits in the rows, `--splits 0=train` speaks of those and not of folders.
    splits = SplitNames() if has_splits and not only_train_by_name else reading.splits
    folders = [folder_of(row.path) for row in rows]
    meaning = meanings(Counter(folders), splits, reading.layout)
    order: list[str] = []
    if has_labels:
        labels, order = _named_numbers(rows, folders)
    else:
        names = {name_key(known.label) for known in meaning.values() if known.label}
        if len(names) < 2 or names <= set(map(name_key, {row.domain for row in rows})):
            raise UserError("the rows have no labels, and the paths no class folders. Pass --label-column.")
        say("The rows have no labels, so the folders name the classes. If a column does, pass --label-column.")
        check_guess(name, meaning, Counter(folders), reading)
        labels = [meaning[folder].label for folder in folders]

    pairs = Counter((folder, label) for folder, label in zip(folders, labels, strict=True) if label)

    def most_labels_are(names: Callable[[str], Iterable[str]]) -> bool:
        agreeing = (count for (at, label), count in pairs.items() if name_key(label) in map(name_key, names(at)))
        return 2 * sum(agreeing) > pairs.total()

    takes_domains = bool(reading.layout)
    if not reading.layout:
        # The level above the class is the domain only where the folders are the classes, by these names or others.
        are_classes = most_labels_are(lambda folder: (meaning[folder].label, folder.rpartition("/")[2]))
        found = {meaning[folder][:2] for folder, _ in pairs if meaning[folder].label}
        takes_domains = are_classes or _renames(pairs, meaning)
        if not takes_domains and len({known.label for known in meaning.values()}) > 1:
            # No class, so `scans_test` beside `scans` is a split.
            meaning = {
                folder: known._replace(split=known.split or known.label) if announced(known.label) == "test" else known
                for folder, known in meaning.items()
            }
        takes_domains &= not most_labels_are(lambda folder: [meaning[folder].domain])
        takes_domains &= not share_no_class(found) and not any(PERSON.fullmatch(domain) for domain, _ in found)
        if most_labels_are(lambda folder: [meaning[folder].split]):  # as `train` and `bus` would be
            meaning = {
                folder: with_test(known._replace(split=""), set(folder.split("/")) - {known.split}, splits)
                for folder, known in meaning.items()
            }
        meaning = {folder: _with_person(folder, known) for folder, known in meaning.items()}
    held_out = {reading.splits.loosely(known.split) for known in meaning.values() if known.split} - {"train"}
    takes_splits = not has_splits or (only_train_by_name and bool(held_out))
    # An image that lies above the domains' folders, with a label, keeps a domain of its own.
    takes_domains &= not has_domains and any(known.domain for known in meaning.values())
    filled = []
    for row, folder, label in zip(rows, folders, labels, strict=True):
        known = meaning[folder]
        domain = known.domain or name if takes_domains else row.domain
        split = known.split if takes_splits else row.split
        filled.append(SourceRow(row.path, label, domain, split, row.group if has_groups else known.group, row.location))
    return filled, order


def _renames(pairs: Counter[tuple[str, str]], meaning: dict[str, Meaning]) -> bool:
    """Whether each class folder's name stands for one label, from the images by folder and label."""
    votes: dict[str, Counter[str]] = defaultdict(Counter)
    for (folder, label), count in pairs.items():
        votes[name_key(meaning[folder].label)][label] += count
    best = [each.most_common(1)[0] for each in votes.values()]
    return len(dict(best)) > 1 and sum(count for _, count in best) >= AGREEING * pairs.total()


def _with_person(folder: str, known: Meaning) -> Meaning:
    """CheXpert names its patients in the paths alone."""
    people = (name for name in folder.split("/") if PERSON.fullmatch(name))
    return known._replace(group=known.group or next(people, ""))


def _named_numbers(rows: list[SourceRow], folders: list[str]) -> tuple[list[str], list[str]]:
    """Where labels are numbers that stand for the images' folders: the folders' names, and their order."""
    labels = [row.label for row in rows]
    if not all(NUMBER.fullmatch(label) for label in set(labels) - {""}):
        return labels, []
    # One numbering holds for all rows, or each table and domain has its own: copies of a data set differ in it.
    scopes: Sequence[Hashable]
    for scopes in ([None] * len(rows), [(row.table, row.domain) for row in rows]):
        cells: dict[Hashable, Counter[tuple[str, str]]] = defaultdict(Counter)
        for (scope, folder, label), count in Counter(zip(scopes, folders, labels, strict=True)).items():
            if label:
                cells[scope][folder, label] = count
        names = {scope: _folder_names(counts) for scope, counts in cells.items()}
        if all(names.values()) and any(len(each) > 1 for each in names.values()):
            break
    else:
        return labels, []
    by_number = sorted((int(number), name) for each in names.values() for number, name in each.items())
    order = {name_key(name) if len(names) > 1 else name: name for _, name in by_number}
    named = [label and names[scope].get(label, label) for scope, label in zip(scopes, labels, strict=True)]
    return named, list(order.values())


def _folder_names(counts: Counter[tuple[str, str]]) -> dict[str, str]:
    """The name of each number that has folders of its own, from the images by folder and number; or none at all."""
    votes: dict[str, Counter[str]] = defaultdict(Counter)
    for (folder, number), count in counts.items():
        votes[folder][number] = count
    # A flat folder of test images is no number's.
    own = {folder: each.most_common(1)[0] for folder, each in votes.items() if 2 * max(each.values()) > each.total()}
    own.pop("", None)
    paths: dict[str, list[list[str]]] = defaultdict(list)
    for folder, (number, _) in sorted(own.items()):
        paths[number].append(folder.split("/"))
    agreeing = sum(count for _, count in own.values()) >= AGREEING * sum(votes[folder].total() for folder in own)
    if not agreeing or 2 * len(paths) <= len({number for _, number in counts}):
        return {}
    # A number's name is what the ends of its folders' paths have in common.
    ends = {number: _common_end(some) for number, some in paths.items()}
    if not all(ends.values()):
        return {}
    last = {number: end[-1] for number, end in ends.items()}
    if len(set(last.values())) == len(last):
        return last
    # Places has `garage/indoor` and `market/indoor`.
    for skip in reversed(range(min(map(len, ends.values())))):
        longer = {number: "/".join(end[skip:]) for number, end in ends.items()}
        if len(set(longer.values())) == len(longer):
            return longer
    return {}


def _common_end(paths: list[list[str]]) -> list[str]:
    end: list[str] = []
    for names in zip(*map(reversed, paths), strict=False):
        if len(set(map(name_key, names))) > 1:
            break
        end.insert(0, names[0])
    return end
