"""Joins the paths that a table or a file of boxes lists to the files that are there."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate, takewhile
from os.path import dirname, realpath

from mdlt_timm.data.images import UnreadableImage, is_image
from mdlt_timm.data.sources.base import Files, name_key
from mdlt_timm.data.sources.cells import URL
from mdlt_timm.data.sources.rows import SourceRow
from mdlt_timm.data.sources.split_names import announced
from mdlt_timm.errors import UserError, listing


@lru_cache(maxsize=4096)
def _folder_key(folder: str) -> str:
    return "".join(f"{name_key(name)}/" for name in folder.split("/") if name)


def _key(path: str) -> str:
    folder, _, name = path.rpartition("/")
    return _folder_key(folder) + name_key(name)


def _tails(path: str) -> list[str]:
    """`a/b/c`, `b/c` and `c`."""
    return list(accumulate(reversed(path.split("/")), lambda tail, name: f"{name}/{tail}"))[::-1]


def _is_absolute(path: str) -> bool:
    return path.startswith("/") or path[1:3] == ":/"


def _shared_folders(paths: Sequence[str]) -> list[str]:
    """The folders that all of these paths start with."""
    first, last = (end(paths, default="").split("/")[:-1] for end in (min, max))
    return [name for name, _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, last, strict=False))]


class Finder:
    """A path may be spelled another way, lack its extension, or start from another folder than the files' paths do."""

    def __init__(self, files: Files) -> None:
        self.files = files
        wrapping = _shared_folders([path for path in files if "/" in path and is_image(path)])
        self.prefixes = list(accumulate((f"{name}/" for name in wrapping), initial=""))

    def __call__(self, rows: Sequence[SourceRow]) -> list[str | None]:
        """The file of each of one table's rows.

        Paths are looked for in other folders only if most are not where they say: one image that is missing must not
        be taken for another of its name.
        """
        found = [self._in_place(row.path) for row in rows]
        if 2 * found.count(None) <= len(rows):
            return found
        paths = self._shortened([row.path for row in rows])
        # A path that lost folders must not gain others: `D:/site1/7.jpg` is not `site2/7.jpg`.
        moved = [_is_absolute(row.path) for row in rows]
        found = [
            known or (self._in_place(path) if cut else None)
            for known, path, cut in zip(found, paths, moved, strict=True)
        ]
        taken = set(found)
        options = {
            at: self._anywhere(path, taken) or self._anywhere(row.alias, taken)
            for at, (known, path, row) in enumerate(zip(found, paths, rows, strict=True))
            if not known and not moved[at]
        }
        beside = f"{dirname(realpath(rows[0].table))}/"
        hints: list[Callable[[str, int], object]] = [
            lambda file, at: self.files[file].file == beside + paths[at],
            lambda file, at: name_key(rows[at].domain) in _key(file).split("/")[:-1],
            lambda file, at: (use := announced(rows[at].split)) and use in map(announced, file.split("/")[:-1]),
            lambda file, at: name_key(rows[at].label) in _key(file).split("/")[:-1],
            lambda file, at: self.files[file].file.startswith(beside),
        ]
        # What tells most namesakes apart holds for every row: a missing `train/5.jpg` is not `test/5.jpg`.
        for fits in hints:
            several = [at for at, files in options.items() if len(files) > 1]
            if 2 * sum(
                0 < sum(bool(fits(file, at)) for file in options[at]) < len(options[at]) for at in several
            ) > len(several):
                options = {at: [file for file in files if fits(file, at)] for at, files in options.items()}
        for at, files in options.items():
            if len(files) > 1 and not self._are_copies(files):
                raise UserError(
                    f"{rows[at].table} lists {rows[at].path}, which may be any of {listing(sorted(files), 3)}. "
                    "List more of its path, or give the folder that holds the right one as the source or --root."
                )
            found[at] = min(files, default=None)
        return found

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        by_key = defaultdict(list)
        for path in self.files:
            by_key[_key(path)].append(path)
            if is_image(path):
                by_key[_key(path.rpartition(".")[0])].append(path)
        return by_key

    @cached_property
    def _by_tail(self) -> dict[str, list[str]]:
        by_tail: dict[str, list[str]] = defaultdict(list)
        for key, paths in self._by_key.items():
            for tail in _tails(key):
                by_tail[tail] += paths
        return by_tail

    def _in_place(self, path: str) -> str | None:
        for prefix in self.prefixes:
            if prefix + path in self.files:
                return prefix + path
        for prefix in self.prefixes:
            if len(found := self._by_key.get(_key(prefix + path), [])) == 1:
                return found[0]
        return None

    def _shortened(self, paths: list[str]) -> list[str]:
        """Without what lies above the files: a URL's site, the root's own name, or another machine's folders."""
        roots = (where.file.removesuffix(path) for path, where in self.files.items() if where.file.endswith(f"/{path}"))
        own = [f"{tail}/" for tail in _tails(next(roots, "").strip("/")) if tail]
        urls = {path: path.partition("?")[0].split("/") for path in set(paths) if URL.match(path)}
        # As little of a URL as tells it from the others, since downloads are often put in one folder.
        depths = range(1, max(map(len, urls.values()), default=0))
        keep = next((n for n in depths if len({tuple(parts[-n:]) for parts in urls.values()}) == len(urls)), 0)
        absolute = sorted(path for path in set(paths) if _is_absolute(path))
        shared = _shared_folders(absolute)
        cuts = list(accumulate((len(name) + 1 for name in shared), initial=0))

        def local(path: str, cut: int) -> str:
            path = "/".join(urls[path][-keep:]) if path in urls else path[cut:] if path in foreign else path
            return next((path.removeprefix(root) for root in own if path.startswith(root)), path)

        foreign, sample = set(absolute), absolute[:: len(absolute) // 500 + 1]
        cut = max(cuts, key=lambda cut: sum(bool(self._in_place(local(path, cut))) for path in sample))
        return [local(path, cut) for path in paths]

    def _anywhere(self, path: str, taken: set[str | None]) -> list[str]:
        found = [file for file in self._by_tail.get(_key(path), []) if file not in taken]
        return list(filter(is_image, found)) or found

    def _are_copies(self, paths: list[str]) -> bool:
        try:
            first = self.files[paths[0]].read()
            return all(self.files[path].read() == first for path in paths[1:])
        except UnreadableImage:
            return False


def usual_prefix(rows: Sequence[SourceRow], found: Sequence[str | None]) -> str:
    """The folders that most files' paths have before the listed ones."""
    prefixes = Counter(
        "".join(f"{name}/" for name in file.split("/")[: max(0, file.count("/") - row.path.count("/"))])
        for row, file in zip(rows, found, strict=True)
        if file
    )
    return prefixes.most_common(1)[0][0] if prefixes else ""
