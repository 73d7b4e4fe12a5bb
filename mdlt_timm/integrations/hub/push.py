"""A run on the Hugging Face Hub: its model and card and, on request, what it takes to continue it."""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from mdlt_timm.config.recipes import dump, flatten
from mdlt_timm.errors import UserError, listing
from mdlt_timm.integrations.hub.card import card
from mdlt_timm.integrations.hub.dataset import CARD
from mdlt_timm.integrations.hub.repo import HubRepo
from mdlt_timm.integrations.hub.usage import SOURCE
from mdlt_timm.reporting.portable import LOCAL_BASE, portable_config
from mdlt_timm.runs.folder import RunFolder
from mdlt_timm.runtime.progress import say

ABOUT = "mdlt.json"
TIMM_FILES = ("config.json", "model.safetensors")
# Only these go up, whatever else has been put in model/.
MODEL_FILES = (ABOUT, *TIMM_FILES, "context.safetensors", *(f"without-context/{name}" for name in TIMM_FILES))
RESUMABLE = "run/"

Files = dict[str, Path | bytes]


def check_push(repo: str, public: bool) -> HubRepo:
    """Fail now if the push would: on the token, the name, the visibility, or someone's other files."""
    opened = HubRepo(repo, "model", public=public)
    there = set(opened.files()) - {".gitattributes", CARD}
    if there and not there & {ABOUT, f"{RESUMABLE}config.yaml"}:
        raise UserError(f"{repo} already holds {listing(sorted(there))}, which mdlt did not push. Choose another name.")
    return opened


def push(
    folder: RunFolder, repo: str, *, public: bool = False, domain_names: bool = True, checkpoints: bool = False
) -> HubRepo:
    """Upload in one commit, and say where. With `checkpoints`, the run need not be finished."""
    if checkpoints and not domain_names:
        raise UserError("checkpoints hold the domains' names. Leave out --checkpoints or --no-domain-names.")
    folder.existing(folder.config_file)
    if not (folder.finished or checkpoints):
        raise UserError(f"{folder.path} is not finished. Run its `mdlt train` command again, or add --checkpoints.")
    with TemporaryDirectory() as scratch:
        files = _model_files(folder, repo, domain_names) if folder.finished else {}
        files |= _resumable_files(folder, Path(scratch)) if checkpoints else {}
        opened = check_push(repo, public)
        there = opened.files()
        replaced = [name for name in there if (checkpoints if name.startswith(RESUMABLE) else ABOUT in files)]
        stale = [name for name in replaced if name not in files and name.startswith((RESUMABLE, *MODEL_FILES))]
        opened.upload(files, "Upload the model" if folder.finished else "Upload checkpoints", delete=stale)
    say(f"pushed to {opened.url} ({'private' if opened.private else 'public'})")
    if not domain_names and set(there) - {".gitattributes"}:
        say(f"Earlier commits of {repo} may name the domains. To be rid of those, push to a new repository.")
    if checkpoints and portable_config(folder)["model"]["name"] == LOCAL_BASE:
        say(f"The base model is a local folder. To continue, link it as ./{LOCAL_BASE.partition(':')[2]} there.")
    return opened


def _model_files(folder: RunFolder, repo: str, domain_names: bool) -> Files:
    files: Files = {name: folder.model / name for name in MODEL_FILES if (folder.model / name).is_file()}
    if ABOUT not in files or not any(name.endswith(TIMM_FILES[1]) for name in files):
        raise UserError(f"{folder.model} lacks its files. Restore them, or train the run again.")
    written = folder.model / CARD  # the user may have added to it
    if domain_names and written.is_file():
        text = written.read_text(encoding="utf-8")
    else:
        text = card(folder, domain_names=domain_names)
    files[CARD] = text.replace(SOURCE, f"hf-hub:{repo}").encode()
    if not domain_names:
        about = json.loads((folder.model / ABOUT).read_bytes())
        files[ABOUT] = json.dumps({key: value for key, value in about.items() if key != "domains"}, indent=1).encode()
    return files


def _resumable_files(folder: RunFolder, scratch: Path) -> Files:
    """A run folder in which `mdlt train` goes on from the newest checkpoint."""
    config = portable_config(folder)
    for key, value in flatten(config).items():
        if any(
            isinstance(x, str) and x.startswith(("/", "~/")) for x in (value if isinstance(value, list) else [value])
        ):
            raise UserError(f"{key} is a local path, which would go up with the checkpoints. Copy the run by hand.")
    numbered = sorted(file for file in folder.checkpoints.glob("*.safetensors") if file.stem.isdigit())
    if not numbered:
        raise UserError(f"{folder.path} has no checkpoint yet. Stop the run with Ctrl-C, which saves one, or wait.")
    files: dict[Path, Path | bytes] = {
        numbered[-1]: Path(shutil.copy(numbered[-1], scratch)),  # a live run would delete it during a long upload
        folder.config_file: dump(config).encode(),
        folder.record_file: folder.record_file.read_bytes(),
    }
    kept = [*map(folder.stage_model, config["stages"]), *(folder.parts / name for name in folder.record()["parts"])]
    files |= {file: file for file in kept if file.is_file()}
    return {RESUMABLE + file.relative_to(folder.path).as_posix(): content for file, content in files.items()}
