"""What the levels of a tree of folders stand for: guessed in steps, or read from `--layout`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from mdlt_timm.data.sources.base import name_key
from mdlt_timm.data.sources.split_names import VAGUE, SplitNames, announced, rest_of
from mdlt_timm.errors import UserError

ROLES = ("domain", "class", "split", "group")
ANY = "*"
# A folder that is named for the kind of its files, and one that is named for a person.
CONTAINER = re.compile(r"(jpeg)?(images?|imgs?)([_ -]?\d+)?|data|files|jpe?g|png", re.IGNORECASE)
PERSON = re.compile(r"(patient|subject|case|lesion)[_ -]?\d+", re.IGNORECASE)

Parts = tuple[str, ...]


class Meaning(NamedTuple):
    """What a folder says of its images; "" where it says nothing."""

    domain: str = ""
    label: str = ""
    split: str = ""  # the name as it stands
    group: str = ""


class Folder(NamedTuple):
    """A folder of images while it is being read: the names on its path that have no meaning yet, and the meaning."""

    names: Parts
    images: int
    meaning: Meaning = Meaning()


def meanings(counts: Mapping[str, int], splits: SplitNames, layout: str | None = None) -> dict[str, Meaning]:
    """The meaning of each folder, given how many images lie in it."""
    folders = [Folder(tuple(folder.split("/")) if folder else (), count) for folder, count in counts.items()]
    if layout:
        return dict(zip(counts, _by_layout(folders, splits, layout), strict=True))
    folders = _without_fillers(folders, splits)
    folders = _without_splits(folders, splits)
    found = zip(counts, _with_split_domains(_by_position(folders, splits), splits), strict=True)
    return {folder: with_test(known, folder.split("/"), splits) for folder, known in found}


def with_test(known: Meaning, names: Iterable[str], splits: SplitNames) -> Meaning:
    """Whatever else the levels were taken for, what lies in a folder called `test` is a test image."""
    names = list(names)
    if known.split:  # a `test` further up only wraps the splits
        below = names[names.index(known.split) + 1 :] if known.split in names else []
        trains = splits.loosely(known.split) == "train"
        names = [name for name in below if trains and name != known.label and announced(name)]
    return known._replace(split=min((name for name in names if splits.plainly(name) == "test"), default=known.split))


def _with_split_domains(found: list[Meaning], splits: SplitNames) -> list[Meaning]:
    """`target_test` beside `source` and `target` is a domain and a split, and so is one that `--splits` names."""
    domains = {name_key(known.domain): known.domain for known in found if known.domain}
    both = {
        name: domains.get(rest_of(name), name)
        for name in domains.values()
        if len(domains) > 1 and (splits.is_given(name) or announced(name) == "test")
    }
    return [
        known._replace(domain=both[known.domain], split=known.domain)
        if known.domain in both and not known.split
        else known
        for known in found
    ]


def _children(folders: list[Folder]) -> dict[Parts, dict[str, int]]:
    """The subfolders of each folder, with how many levels lie below them at most."""
    children: dict[Parts, dict[str, int]] = defaultdict(dict)
    for names, _, _ in folders:
        for level, name in enumerate(names):
            heights = children[names[:level]]
            heights[name] = max(heights.get(name, 0), len(names) - level - 1)
    return children


def _usual_depth(folders: Iterable[Folder]) -> int:
    depths: Counter[int] = Counter()
    for folder in folders:
        depths[len(folder.names)] += folder.images
    return max(depths.keys() - {0}, key=lambda depth: (depths[depth], depth), default=0)


def _without_fillers(folders: list[Folder], splits: SplitNames) -> list[Folder]:
    """Pass over an only subfolder that adds nothing: `amazon/images`, or `art/art` from an unpacked archive."""
    children = _children(folders)
    beside_others = {(len(parent), name) for parent, names in children.items() if len(names) > 1 for name in names}

    def is_filler(names: Parts, level: int) -> bool:
        name, siblings = names[level], children[names[:level]]
        if not level or len(siblings) > 1:
            return False
        below = children.get(names[: level + 1], {})
        # Its subfolders lie a level higher elsewhere, as in `amazon/raw/bike` beside `webcam/bike`.
        pushes_down = any((level, inner) in beside_others for inner in below) and not splits.loosely(name)
        adds_nothing = (name == names[level - 1] or pushes_down) and (level, name) not in beside_others
        return adds_nothing or bool(CONTAINER.fullmatch(name))

    return [
        Folder(tuple(name for level, name in enumerate(names) if not is_filler(names, level)), images)
        for names, images, _ in folders
    ]


def _split_folders(folders: list[Folder], splits: SplitNames, *, sure: bool) -> dict[Parts, Meaning]:
    """The folders that stand for splits, judged among their siblings. Unless `sure`, also those that may."""
    children = _children(folders)
    found: dict[Parts, Meaning] = {}
    doubtful = {}
    # Above or below `train` and `test`, the folders `train` and `test tube` are classes.
    plain_sets = {parent for parent, names in children.items() if {"val", "test"} & set(map(splits.plainly, names))}
    above_plain = {parent[:stop] for parent in plain_sets for stop in range(len(parent))}
    for parent, heights in children.items():
        below_plain = any(parent[:stop] in plain_sets for stop in range(len(parent)))
        # Below the splits `0` and `1`, folders of those names are classes.
        if not any(map(announced if below_plain else splits.loosely, heights)):
            continue
        plain = {name: use for name in heights if (use := splits.plainly(name))}
        loose = {name: use for name in heights if (use := splits.loosely(name))}
        nested = below_plain or parent in above_plain
        known = loose if 2 * len(loose) > len(heights) and len(set(loose.values())) > 1 and not nested else plain
        if len(set(known.values())) > 1:
            # `docs` beside `train/cat` and `test/cat` is no split, and `extra/cat` is one whose use must be asked.
            names = [name for name in heights if name in known or heights[name] >= max(map(heights.__getitem__, known))]
            found |= {(*parent, name): meaning for name, meaning in _split_meanings(names).items()}
        elif plain:
            doubtful[parent] = plain

    # A lone `train` is a class if it stands among classes elsewhere.
    mixed = {parent for parent, plain in doubtful.items() if not _all_splits(children[parent], plain)}
    class_levels = {len(parent) for parent, heights in children.items() if not any(map(splits.loosely, heights))}
    classes = {(len(parent), name) for parent in mixed for name in doubtful[parent]}
    classes |= {
        (len(parent), name)
        for parent, plain in doubtful.items()
        for name, use in plain.items()
        if use == "train" and not children[parent][name] and len(parent) in class_levels and not splits.is_given(name)
    }
    above_splits = above_plain | plain_sets | {path[:stop] for path in found for stop in range(len(path))}
    top = min((parent for parent, heights in children.items() if len(heights) > 1), key=len, default=None)
    for parent, plain in doubtful.items():
        heights = children[parent]
        if parent not in mixed:
            names = [name for name in heights if (len(parent), name) not in classes]
        elif given := list(filter(splits.is_given, plain)):
            among_domains = not sure and any(heights[name] == 1 for name in heights if name not in plain)
            names = [name for name in given if not (among_domains and heights[name] == 1)]
        elif sure or any((*parent, name) in above_splits for name in plain):
            names = []
        else:
            # Where a domain would be, a split's name is a split's, and so are those of the folders like it.
            tall = {heights[name] for name, use in plain.items() if parent == top or use == "test"} - {0}
            names = [name for name in heights if heights[name] in tall]
        found |= {(*parent, name): Meaning(split=name) for name in names}
    return found


def _all_splits(names: Iterable[str], plain: Mapping[str, str]) -> bool:
    return all(name in plain or VAGUE.fullmatch(name) for name in names)


def _split_meanings(names: list[str]) -> dict[str, Meaning]:
    """`seg_train` and `seg_test` differ in the split alone. `mnist_train` and `svhn_test` are domains too."""
    rests = {name: rest_of(name) for name in names}
    distinct = {rest for name, rest in rests.items() if announced(name)}
    if len(distinct) <= 1 or "" in distinct:
        return {name: Meaning(split=name) for name in names}
    return {
        name: Meaning(name if len(set(rests.values())) == len(names) else rests[name], split=name) for name in names
    }


def _distance(name: str, splits: SplitNames) -> int:
    """How far a split's images must stay from training."""
    return {"train": 1, "val": 2, "test": 3}.get(splits.loosely(name) or "", 4) if name else 0


def _without_splits(folders: list[Folder], splits: SplitNames) -> list[Folder]:
    found = _split_folders(folders, splits, sure=False)
    if not found:
        return folders
    siblings = Counter(path[:-1] for path in found)

    def weight(path: Parts) -> tuple[bool, int]:
        """Of nested splits, a lone one only wraps the others, and else the one furthest from training holds."""
        return siblings[path[:-1]] > 1, _distance(path[-1], splits)

    stripped = []
    for names, images, _ in folders:
        paths = [names[:stop] for stop in range(1, len(names) + 1)]
        outer = max((path for path in paths if path in found), key=weight, default=None)
        rest = tuple(path[-1] for path in paths if path not in found)
        stripped.append(Folder(rest, images, found[outer] if outer else Meaning()))
    return stripped


def _wraps(level: int, name: str, folders: list[Folder]) -> bool:
    """Whether a folder is round everything that matters, and not the one domain whose classes have subfolders."""
    inner = {names[level + 1] for names, _, _ in folders if len(names) > level + 1 and names[level] == name}
    return not any(
        len(names) > level + 1 and names[level] != name and names[level + 1] in inner for names, _, _ in folders
    )


def _by_position(folders: list[Folder], splits: SplitNames) -> list[Meaning]:
    """Levels with one name are passed over. Of the others the first two are domain and class, or the only one class."""
    with_split = [folder for folder in folders if folder.meaning.split and folder.names]
    # A test folder often has no labels, and so no class folders.
    labelled = [folder for folder in with_split if splits.loosely(folder.meaning.split) != "test"]
    depth = _usual_depth(labelled or with_split or folders)
    ends = {(len(folder.names), folder.names[-1]) for folder in with_split}
    alike = [folder for folder in folders if folder.names and (len(folder.names), folder.names[-1]) in ends]
    inside = alike or folders
    constant: dict[int, str] = {}
    varied: list[int] = []
    group_level = None
    for level in range(depth):
        names = {folder.names[level] for folder in inside if len(folder.names) > level}
        usual = {folder.names[level] for folder in inside if len(folder.names) >= depth}
        leading = not varied and level < depth - 2
        if len(names) == 1 or (leading and len(usual) == 1 and _wraps(level, min(usual), inside)):
            constant[level] = min(usual)
            inside = [folder for folder in inside if folder.names[level : level + 1] in ((), (constant[level],))]
        elif varied and group_level is None and all(map(PERSON.fullmatch, names)):
            group_level = level
        else:
            varied.append(level)
    if not depth:  # of `cat_train` and `dog_test`, the classes are what is left
        return [known._replace(domain="", label=known.domain) for _, _, known in folders]
    class_level = varied[:2][-1] if varied else depth - 1
    domain_level = varied[0] if len(varied) > 1 else None

    def read(folder: Folder) -> Meaning:
        names, _, known = folder
        above = [(level, name) for level, name in constant.items() if level < class_level]
        if len(names) <= class_level or any(names[level] != name for level, name in above):
            return known
        # The one domain is called by the folder round its classes, if there is one.
        domain = names[domain_level] if domain_level is not None else known.domain or "".join(names[:class_level][-1:])
        group = "".join(names[group_level : group_level + 1]) if group_level else ""
        return Meaning(domain, names[class_level], known.split, group)

    found = list(map(read, folders))
    # Beside split folders, another folder holds labelled images only if it has their classes.
    classes = {name_key(meaning.label) for meaning in found if meaning.split or not with_split}
    for at, (path, _, known) in enumerate(folders):
        if known.split and len(path) == class_level > 0 and name_key(path[-1]) in classes:
            found[at] = Meaning(label=path[-1], split=known.split)  # `test/cat` beside `train/art/cat`
    return [meaning if name_key(meaning.label) in classes else Meaning() for meaning in found]


def _by_layout(folders: list[Folder], splits: SplitNames, layout: str) -> list[Meaning]:
    """A level is one of ROLES, ANY, or a folder's own name. A role that is named twice joins two names."""
    levels = [level.strip("<> ") for level in layout.replace("\\", "/").strip("/").split("/")]
    needed = max((levels.index(role) for role in ("domain", "class", "split") if role in levels), default=0) + 1
    if not set(levels) & set(ROLES):
        raise UserError(f"--layout {layout} names none of {', '.join(ROLES)}. An example is 'domain/*/class'.")
    found = {} if "split" in levels else _split_folders(folders, splits, sure=True)
    wrapping = 0
    if levels[0] in ROLES:
        children, depth = _children(folders), _usual_depth(folders)
        top: Parts = ()
        while depth - len(top) > len(levels) and len(children[top]) == 1 and not splits.plainly(min(children[top])):
            top = (*top, *children[top])
        wrapping = len(top)

    def read(folder: Folder) -> Meaning:
        by_role: dict[str, list[str]] = {role: [] for role in ROLES}
        pending, split, passed = list(levels), "", []
        for at in range(wrapping, len(folder.names)):
            name, level = folder.names[at], pending[0] if pending else ANY
            # Split folders count although the layout has no place for them, unless it gives them another role.
            if folder.names[: at + 1] in found and (level == ANY or len(folder.names) - at > len(pending)):
                split = max(split, name, key=lambda name: _distance(name, splits))
                if level != ANY:
                    continue
            if level in ROLES:
                by_role[level].append(name)
            elif level == ANY:
                passed.append(name)
            elif name_key(level) != name_key(name):
                return Meaning()
            del pending[:1]
        if len(levels) - len(pending) < needed or set(pending) - {*ROLES, ANY}:
            return Meaning()
        domain, label, named_split, group = ("/".join(by_role[role]) for role in ROLES)
        return with_test(Meaning(domain, label, named_split or split, group), passed, splits)

    read_folders = list(map(read, folders))
    if folders and not any(map(any, read_folders)):
        example = "/".join(max(folders, key=lambda folder: folder.images).names) or "the top folder"
        raise UserError(f"--layout {layout} fits no folder of images, such as {example}. Name each of its levels.")
    return read_folders
