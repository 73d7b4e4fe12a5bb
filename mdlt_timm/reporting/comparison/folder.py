"""The folder that `mdlt report` writes. It replaces only files that it wrote itself, and that nobody has edited."""

import hashlib
import json
from pathlib import Path

from mdlt_timm.errors import UserError, listing
from mdlt_timm.runtime.files import atomic, check_format, exclusive, sha256, write_json

FORMAT_VERSION = 1
RECORD = ".report.json"


def write_files(out: Path, files: dict[str, bytes]) -> None:
    """Make `out` hold these files, and none left from an earlier report. Other files stay as they are."""
    if out.exists() and not out.is_dir():
        raise UserError(f"{out} is a file. Give --out a folder.")
    with exclusive(out):
        earlier = _recorded(out / RECORD)
        ours = {name for name, digests in earlier.items() if (out / name).is_file() and sha256(out / name) in digests}
        if foreign := [name for name in files if (out / name).exists() and name not in ours]:
            raise UserError(
                f"{out} holds {listing(foreign, 3)}, which `mdlt report` didn't write or which was edited since. "
                "Move that away, or choose another --out."
            )
        digests = {name: [hashlib.sha256(content).hexdigest()] for name, content in files.items()}
        # Old and new are both recorded while the files change, so that an interrupted report can be made again.
        _record(out, {name: earlier.get(name, []) + digests.get(name, []) for name in [*ours, *files]})
        for name, content in files.items():
            with atomic(out / name) as scratch:
                scratch.write_bytes(content)
        for name in ours - files.keys():
            (out / name).unlink()
        _record(out, digests)


def _record(out: Path, digests: dict[str, list[str]]) -> None:
    write_json(out / RECORD, {"format_version": FORMAT_VERSION, "files": digests})


def _recorded(file: Path) -> dict[str, list[str]]:
    if not file.is_file():
        return {}
    try:
        record = json.loads(file.read_bytes())
        check_format(str(file), record["format_version"], FORMAT_VERSION)
        return {name: list(digests) for name, digests in record["files"].items() if Path(name).name == name}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UserError(f"{file} is damaged. Choose another --out.") from None
