"""What a command would train, and which file each of its values comes from. Nothing is written."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from mdlt_timm.config.load import load
from mdlt_timm.config.merge import Layer, in_order
from mdlt_timm.config.recipes import flatten
from mdlt_timm.runs.folder import RunFolder
from mdlt_timm.runtime.distributed import Distributed
from mdlt_timm.training import resume, setup
from mdlt_timm.training.planning.plan import Plan


def dry_run(recipes: list[Layer], out: Path | None, started: float) -> dict[str, Any]:
    """Without data, what would follow from it stays None."""
    folder = RunFolder(out) if out else None
    config = asked = load(recipes, folder)
    location, plan = asked.data.location, Plan()
    if location:
        with ExitStack() as stack:
            distributed = stack.enter_context(Distributed(asked.precision))
            shards = setup.open_data(stack, asked, distributed)
            config, _, plan = setup.resolve_for(asked, shards, distributed, started, estimate=True)
            location = shards.store.location
            if folder:
                resume.check_same_run(folder, config, shards.manifest.fingerprint)
    saved, before = resume.as_saved(config, location), flatten(resume.as_saved(asked, location))
    stated = {key: layer.source for layer in in_order(recipes) for key in flatten(layer.tree)}
    unstated = str(folder.config_file) if folder and folder.config_file.is_file() else "default"
    sources = {}
    for key, value in flatten(saved).items():
        # A sampler is saved as its bare name, and a penalty is named by its key.
        spellings = [each for each in (key, f"{key}.name", key.removesuffix(".name")) if each in stated]
        source = stated[spellings[0]] if spellings else unstated
        sources[key] = "the data or the device" if before.get(key) != value or key in plan.settings else source
    return {"config": saved, "sources": sources} | (
        {"estimate": plan.estimate, "plan": plan.reasons} if location else {}
    )
