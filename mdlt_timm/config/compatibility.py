"""Which parts make no sense together, or on the data at hand. It reads their traits, and names none of them."""

from collections.abc import Iterator

from mdlt_timm.config.schema import Config, Stage
from mdlt_timm.errors import UserError

# No two parts of a stage have these two traits.
EXCLUSIVE = {
    ("domain_by_domain", "whole_batch"): "{} sees one domain at a time, but {} needs the whole batch",
    ("rewrites_features", "rewrites_features"): "{1} and {0} both rewrite the classifier's input",
    ("blends_labels", "whole_batch"): "{} blends labels and domains, which {} needs unmixed",
    ("blends_labels", "domain_by_domain"): "{} blends labels and domains, which {} needs unmixed",
}


def check_combinations(config: Config) -> None:
    before: Stage | None = None
    for name, stage in config.stages.items():
        for part in stage.chosen().values() if stage.skip and not stage.only_if_better else ():
            raise UserError(f"stage {name}: it is skipped, so {part.name} would go unused. Keep one.")
    if not config.running():
        raise UserError("every stage is skipped. Unset `skip` for one.")
    for name, stage in config.running().items():
        for reason in (*_within(stage, config.batch_size), *_after(stage, before)):
            raise UserError(f"stage {name}: {reason}")
        before = stage
    if before and before.is_pretext:
        raise UserError(f"the last stage predicts {before.transform.name}, not classes. Add a stage after it.")
    if config.data.resplit and not config.data.holdout:
        raise UserError(
            "this protocol tests on a held-out domain. Name it with --holdout DOMAIN, or a sweep's holdout."
        )


def _within(stage: Stage, batch_size: int) -> Iterator[str]:
    parts = stage.chosen()
    for key, part in parts.items():
        name = part.name
        if stage.fit and key != "fit":
            yield f"{stage.fit.name} fits the classifier, so {name} would go unused. Set fit to null, or drop it."
        if batch_size < part.smallest_batch:
            yield f"{name} needs at least {part.smallest_batch} images per domain. Raise --batch-size."
        if part.needs_optimizer and stage.optimizer.name not in part.needs_optimizer:
            yield f"{name} cannot work with {stage.optimizer.name}. Use {' or '.join(part.needs_optimizer)}."
        for (mine, theirs), reason in EXCLUSIVE.items():
            for other in parts.values():
                if other is not part and getattr(part, mine) and getattr(other, theirs):
                    yield f"{reason.format(name, other.name)}. Keep one."
        if part.blends_labels and stage.reducer.reads_counts:  # a loss is asked once for each label
            yield f"{name} blends labels and domains, which {stage.reducer.name} needs unmixed. Keep one."
        if key != "sampler" and part.undoes_imbalance and stage.sampler.undoes_imbalance:
            yield (
                f"{stage.sampler.name} sampling and {name} would both undo the imbalance, and so reverse it. "
                f"Set sampler to natural, or {key} to null."
            )
        if stage.is_pretext and key not in ("transform", "sampler") and (part.whole_batch or part.reads_counts):
            yield f"{stage.transform.name} has no classes to count or align. Put {name} in the stage after it."
        if stage.is_pretext and key == "average":
            yield f"{stage.transform.name} hands on its last weights, so {name} would go unused. Keep one."
        if stage.trains == "head":
            if key == "transform":
                yield f"{name} changes images, but `trains: head` works on cached features. Keep one."
            if part.needs_backbone:
                yield f"{name} trains the backbone, which `trains: head` freezes. Keep one."
            if part.shapes_features and not stage.head._code.embeds():
                yield f"{name} shapes the features, which `trains: head` freezes. Keep one."
    for name, penalty in stage.penalties.items():
        if stage.steps and penalty.first_step() >= stage.steps and not penalty.is_off():
            yield (
                f"{name} would start at step {penalty.first_step()}, but the stage has {stage.steps} steps. "
                f"Raise --steps, or lower the schedule under penalties.{name}."
            )


def _after(stage: Stage, before: Stage | None) -> Iterator[str]:
    if not (stage.keep_head or stage.only_if_better):
        return
    if stage.is_pretext:
        yield f"{stage.transform.name} has no classifier to keep or to compare. Unset keep_head and only_if_better."
    if before is None or before.is_pretext:
        yield "keep_head and only_if_better need a stage before this one that trains a classifier. Unset them."
    elif stage.keep_head and not (before.head._code.linear_at_test and stage.head._code.can_start_from_linear()):
        theirs = (before.fit or before.head).name
        yield f"a {stage.head.name} head cannot go on from a {theirs} head. Set keep_head to false."


def check_domains(config: Config, domains: int) -> None:
    """`domains` is how many a batch holds."""
    for name, stage in config.stages.items():
        for part in stage.chosen().values():
            if part.cross_domain and domains < 2:
                raise UserError(
                    f"stage {name}: {part.name} compares domains, but each batch would hold only one. "
                    "Train on two or more, or use a long-tail method such as crt or bsoftmax."
                )


def check_processes(config: Config, processes: int) -> None:
    if config.batch_size % processes:
        fits = processes * max(1, round(config.batch_size / processes))
        raise UserError(
            f"{processes} processes cannot share {config.batch_size} images per domain evenly. "
            f"Use --batch-size {fits}, or a number of processes that divides {config.batch_size}."
        )
