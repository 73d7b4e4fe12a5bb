"""Shards as a Hugging Face dataset, with a card."""

import re
from pathlib import Path

from huggingface_hub import DatasetCardData

from mdlt_timm.data.prepare.writing import INFO
from mdlt_timm.data.shards.manifest import MANIFEST, SPLITS
from mdlt_timm.data.shards.reader import Shards
from mdlt_timm.data.shards.streaming.address import is_url
from mdlt_timm.errors import UserError, listing
from mdlt_timm.integrations.hub.repo import UNFINISHED, HubRepo
from mdlt_timm.reporting.escaping import markdown_text
from mdlt_timm.reporting.text_tables import markdown_table
from mdlt_timm.runtime.files import sha256
from mdlt_timm.runtime.progress import Progress

CARD = "README.md"
MOST_SHARDS = 9_990  # the Hub takes 10,000 files in a folder


def publish(location: str, name: str, *, public: bool) -> HubRepo:
    """Upload what the manifest names, and nothing else that lies in the folder."""
    if is_url(location):
        raise UserError("`publish` uploads a local folder of shards. Copy them to one first.")
    shards = Shards(location)
    folder, manifest = Path(shards.store.location), shards.manifest
    if len(manifest.shards) > MOST_SHARDS:
        raise UserError(
            f"the Hub takes {MOST_SHARDS:,} shards, and these are {len(manifest.shards):,}. "
            "Prepare the data again with a larger --shard-size."
        )
    repo = HubRepo(name, "dataset", public=public)
    there = set(repo.files())
    if not there & {MANIFEST, UNFINISHED} and (others := sorted(there - {".gitattributes"})):
        raise UserError(f"{name} already holds {listing(others)}, which are not shards. Choose another name.")

    # The card comes first, as the Hub may refuse it. The manifest comes last, as it vouches for the rest.
    files: dict[str, Path | bytes] = {CARD: card(shards, name).encode()}
    with Progress("checking shards", len(manifest.shards) + 1, "files") as progress:
        for file in (manifest.index, *manifest.shards):
            if sha256(folder / file.name) != file.sha256:
                raise UserError(f"{folder / file.name} is damaged or altered. Copy it again, or rerun `mdlt prepare`.")
            files[file.name] = folder / file.name
            progress.advance()
    if (folder / INFO).is_file():
        files[INFO] = folder / INFO
    # The notes name files that were left out, and may quote local paths in the reasons.
    files[MANIFEST] = manifest.model_dump_json(indent=1, exclude={"notes"}).encode()
    stale = sorted(path for path in there - files.keys() if re.fullmatch(r"(train|val|test)-\d+\.tar", path))
    repo.upload(files, "Upload shards", delete=stale)
    return repo


def card(shards: Shards, name: str) -> str:
    manifest = shards.manifest
    counts = {split: shards.counts(shards.rows(split)).sum(1) for split in SPLITS}
    data_files = [{"split": split, "path": f"{split}-*.tar"} for split in SPLITS if counts[split].any()]
    header = DatasetCardData(
        task_categories=["image-classification"],
        tags=["webdataset", "mdlt-timm", "long-tailed", "multi-domain"],
        configs=[{"config_name": "default", "data_files": data_files}],
    )
    rows = [
        [markdown_text(domain), *(f"{counts[split][number]:,}" for split in SPLITS)]
        for number, domain in enumerate(manifest.domains)
    ]
    return f"""\
---
{header.to_yaml()}
---

# {markdown_text(manifest.name)}

{len(shards.label):,} images in {len(manifest.domains)} domains and {len(manifest.classes)} classes, as webdataset \
shards made by mdlt-timm. The split is {"the" if manifest.official_split else "not a"} benchmark's published one. \
The images remain under the terms of their source.

{markdown_table([["domain", *SPLITS], *rows])}

Classes: {listing(map(markdown_text, manifest.classes), 50)}. `{MANIFEST}` has them all, in label order.

```sh
mdlt train boda --data hf://datasets/{name} --out RUN
```
"""
