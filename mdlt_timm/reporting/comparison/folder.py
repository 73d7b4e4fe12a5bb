"""The folder that `mdlt report` writes. It replaces only files that it wrote itself, and that nobody has edited."""

import hashlib
import json
from pathlib import Path

from mdlt_timm.errors import UserError
from mdlt_timm.runtime.files import claim, parsing, sha256, versioned, write_bytes, write_json

FORMAT_VERSION = 1
RECORD = ".report.json"


def write_files(out: Path, files: dict[str, bytes]) -> None:
    """Make `out` hold these files, and none left from an earlier report. Other files stay as they are."""
    refusal = (
        "holds {}, which `mdlt report` didn't write or which was edited since. Move that away, or choose another --out."
    )
    with claim(out, lambda present: (present & files.keys()) - _unedited(out).keys(), refusal):
        ours = _unedited(out)
        digests = {name: [hashlib.sha256(content).hexdigest()] for name, content in files.items()}
        # Old and new are both recorded while the files change, so that an interrupted report can be made again.
        _record(out, {name: ours.get(name, []) + digests.get(name, []) for name in ours | digests})
        for name, content in files.items():
            write_bytes(out / name, content)
        for name in ours.keys() - files.keys():
            (out / name).unlink()
        _record(out, digests)


def _record(out: Path, digests: dict[str, list[str]]) -> None:
    write_json(out / RECORD, {"format_version": FORMAT_VERSION, "files": digests})


def _unedited(out: Path) -> dict[str, list[str]]:
    """The files that are as an earlier report wrote them, with their recorded digests."""
    file = out / RECORD
    if not file.is_file():
        return {}
    with parsing(UserError(f"{file} is damaged. Choose another --out.")):
        recorded = versioned(file, json.loads(file.read_bytes()), FORMAT_VERSION)["files"]
        there = (path for path in out.iterdir() if path.name in recorded and path.is_file())
        return {path.name: list(recorded[path.name]) for path in there if sha256(path) in recorded[path.name]}
