"""Checkpoints: one safetensors file each, whole or absent, checksummed, written in the background, never pickled."""

import json
import zlib
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from mdlt_timm.errors import UserError
from mdlt_timm.runtime.files import atomic, check_format, parsing
from mdlt_timm.runtime.progress import say

FORMAT_VERSION = 1
KEPT = 2


class Damaged(UserError):
    pass


def _pack(value: Any, tensors: dict[str, Tensor]) -> Any:
    """A nest of dicts, lists, numbers and tensors as JSON; copies of the tensors go to `tensors`."""
    if isinstance(value, Tensor):
        name = str(len(tensors))
        tensors[name] = value.detach().to("cpu", non_blocking=True, copy=True, memory_format=torch.contiguous_format)
        return {"tensor": name}
    if isinstance(value, torch.dtype):  # some optimizers keep one among their settings
        return {"dtype": _pack(torch.zeros(1, dtype=value), tensors)}
    if isinstance(value, dict):
        return {"dict": [[key, _pack(item, tensors)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return {"tuple" if isinstance(value, tuple) else "list": [_pack(item, tensors) for item in value]}
    return value


def _unpack(value: Any, tensors: dict[str, Tensor]) -> Any:
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "tensor":
        return tensors[content]
    if kind == "dtype":
        return _unpack(content, tensors).dtype
    if kind == "dict":
        return {key: _unpack(item, tensors) for key, item in content}
    return (tuple if kind == "tuple" else list)(_unpack(item, tensors) for item in content)


def _checksum(nest: str, tensors: dict[str, Tensor]) -> str:
    checksum = zlib.crc32(nest.encode())
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name}{tensor.dtype}{tuple(tensor.shape)}".encode(), checksum)
        checksum = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, checksum)
    return str(checksum)


def _read(file: Path) -> tuple[dict[str, str], dict[str, Tensor]]:
    with parsing(Damaged(f"{file} is damaged. Restore it, or train that run again."), SafetensorError):
        with safe_open(file, "pt") as opened:
            about = opened.metadata()
            tensors = {name: opened.get_tensor(name).clone() for name in opened.keys()}  # noqa: SIM118
        if about["crc32"] != _checksum(about["format_version"] + about["nest"], tensors):
            raise ValueError
    check_format(str(file), int(about["format_version"]), FORMAT_VERSION)
    return about, tensors


def load(file: Path) -> Any:
    about, tensors = _read(file)
    return _unpack(json.loads(about["nest"]), tensors)


def checksum(file: Path) -> str:
    """Of the content. A hash of the file would not do: safetensors writes its metadata in a random order."""
    return _read(file)[0]["crc32"]


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.writer = ThreadPoolExecutor(1)
        self.writing: Future[None] | None = None

    def files(self) -> list[Path]:
        """Oldest first."""
        return sorted(self.folder.glob("[0-9]" * 8 + ".safetensors"))

    def newest(self) -> Path | None:
        """The newest one that is whole."""
        for file in reversed(self.files()):
            try:
                _read(file)
                return file
            except Damaged:
                file.replace(self.folder / "damaged")
                older = self.files()
                say(f"{file} is damaged; falling back to {older[-1].name if older else 'the start of the run'}.")
        return None

    def save(self, state: Any, file: Path | None = None) -> None:
        """Write `state` as the next checkpoint, or to `file`. Returns as soon as the device has been told to copy."""
        self.wait()
        tensors: dict[str, Tensor] = {}
        nest = json.dumps(_pack(state, tensors))
        copied = torch.cuda.current_stream().record_event() if torch.cuda.is_initialized() else None
        self.writing = self.writer.submit(self._write, nest, tensors, copied, file)

    def _write(self, nest: str, tensors: dict[str, Tensor], copied: Any, file: Path | None) -> None:
        if copied:
            copied.synchronize()
        self.folder.mkdir(exist_ok=True)
        older = self.files()
        version = str(FORMAT_VERSION)
        about = {"format_version": version, "nest": nest, "crc32": _checksum(version + nest, tensors)}
        with atomic(file or self.folder / f"{int(older[-1].stem) + 1 if older else 1:08d}.safetensors") as scratch:
            save_file(tensors, scratch, about)
        for old in self.files()[:-KEPT]:
            old.unlink()

    def check(self) -> None:
        """Raise what a write that has ended met."""
        if self.writing and self.writing.done():
            self.wait()

    def wait(self) -> None:
        writing, self.writing = self.writing, None
        if writing:
            writing.result()

    def close(self) -> None:
        self.writer.shutdown()
