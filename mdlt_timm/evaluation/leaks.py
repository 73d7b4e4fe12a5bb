"""Which images a model has learnt from, and which of those to be scored are their copies or group-mates."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mdlt_timm.data.duplicates import overlap
from mdlt_timm.data.loading.subset import Overlap, Subset
from mdlt_timm.data.shards.manifest import Split
from mdlt_timm.errors import UserError
from mdlt_timm.runs.folder import RunFolder
from mdlt_timm.runtime.files import parsing


def recorded(model_folder: Path) -> pa.Table | None:
    """What a run's model has learnt from. An export that has left its run folder doesn't tell."""
    run = RunFolder(model_folder.resolve().parent)
    if run.model != model_folder.resolve() or not run.trained_on_file.is_file():
        return None
    with parsing(run.damaged(run.trained_on_file), OSError):
        return pq.read_table(run.trained_on_file)


def learnt_from(subset: Subset, *, val: bool, start: str = "") -> pa.Table:
    """The training images, those of `val` if it says so, and what the model named `start` had learnt from before."""
    own = subset.shards.identities(np.concatenate([subset.train, subset.val]) if val else subset.train)
    earlier = recorded(Path(start.removeprefix("local-dir:"))) if start.startswith("local-dir:") else None
    return own if earlier is None else pa.concat_tables([own, earlier])


def screened(
    subset: Subset, split: Split, known: pa.Table, *, keep: bool, how_to_keep: str
) -> tuple[np.ndarray, Overlap]:
    """The rows of `split` that are to be scored. A benchmark's official split is scored as published."""
    rows, shards = getattr(subset, split), subset.shards
    copies, mates = overlap(known, shards.identities(rows))
    left_out = not (keep or shards.manifest.official_split)
    if left_out and (copies | mates).all():
        raise UserError(
            f"all {len(rows):,} {split} images are copies ({copies.sum():,}) or group-mates ({mates.sum():,}) of "
            f"images that the model is trained on, so they can measure nothing. Give other {split} images, or prepare "
            f"the data again with --resplit. To score them all the same, add {how_to_keep}."
        )
    found = Overlap(copies=int(copies.sum()), group_mates=int(mates.sum()), left_out=left_out)
    return rows[~(copies | mates)] if left_out else rows, found


def notice(split: str, found: Overlap | None) -> str | None:
    if not found or not (count := found["copies"] + found["group_mates"]):
        return None
    what = f"{count:,} {split} images that leak from training"
    what += f" ({found['copies']:,} copies, {found['group_mates']:,} group-mates)"
    return f"Left out {what}." if found["left_out"] else f"The score includes {what}."
