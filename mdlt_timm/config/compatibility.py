"""Which parts make no sense together, or on the data at hand."""

from mdlt_timm.config import parts
from mdlt_timm.config.schema import Config, Stage
from mdlt_timm.errors import UserError


def check_combinations(config: Config) -> None:
    before: Stage | None = None
    for name, stage in config.stages.items():
        reason = _conflict(stage, before, config.batch_size) or never_starts(stage)
        if reason:
            raise UserError(f"stage {name}: {reason}")
        before = stage
    if before and is_pretext(before):
        raise UserError("the last stage predicts rotations, not classes. Add a stage after it.")
    if config.data.resplit and not config.data.holdout:
        raise UserError(
            "this protocol tests on a held-out domain. Name it with --holdout DOMAIN, or a sweep's holdout."
        )


def is_pretext(stage: Stage) -> bool:
    return isinstance(stage.transform, parts.Rotation)


def _conflict(stage: Stage, before: Stage | None, batch_size: int) -> str | None:
    whole = [part.name for _, part in stage.parts() if part.whole_batch]
    reweighted = isinstance(stage.reducer, parts.Reweight | parts.EffectiveNumber)
    for _, part in stage.parts():
        if batch_size < part.smallest_batch:
            return f"{part.name} needs at least {part.smallest_batch} images per domain. Raise --batch-size."
    if stage.sampler == "balanced" and (reweighted or isinstance(stage.loss, parts.BalancedSoftmax)):
        other = stage.reducer.name if reweighted else stage.loss.name
        return (
            f"balanced sampling and {other} would both undo the imbalance, and so reverse it. "
            f"Set sampler to natural, or {'reducer to mean' if reweighted else 'loss to ce'}."
        )
    if isinstance(stage.update, parts.MLDG) and stage.optimizer.name not in ("adam", "adamw"):
        return f"mldg's inner step is Adam's, and {stage.optimizer.name}'s rate is no measure of it. Use adam or adamw."
    if isinstance(stage.update, parts.DomainByDomain) and whole:
        return f"{stage.update.name} sees one domain at a time, but {whole[0]} needs the whole batch. Keep one."
    if isinstance(stage.update, parts.SagNet) and isinstance(stage.head, parts.MTL | parts.RSC):
        return f"sagnet and {stage.head.name} both rewrite the classifier's input. Keep one."
    if isinstance(stage.transform, parts.Mixup):
        others = [*whole, *([stage.reducer.name] if reweighted else [])]
        if others or isinstance(stage.update, parts.DomainByDomain):
            other = others[0] if others else stage.update.name
            return f"mixup blends labels and domains, which {other} needs unmixed. Keep one."
    if is_pretext(stage) and (whole or reweighted or not isinstance(stage.loss, parts.CrossEntropy | parts.Focal)):
        return "rotation prediction has no classes to count or align. Put those parts in the stage after it."
    if is_pretext(stage) and not isinstance(stage.average, parts.NoAverage):
        return f"rotation prediction hands on its last weights, so {stage.average.name} would go unused. Keep one."
    on_features = [p.name for p in stage.penalties.values() if isinstance(p, parts.BoDA | parts.SMDG | parts.CORAL)]
    fixed = parts.Linear | parts.Cosine | parts.RSC | parts.MTL  # their z is the backbone's
    if stage.trains == "head" and on_features and isinstance(stage.head, fixed):
        return f"{on_features[0]} shapes the features, which `trains: head` freezes. Keep one."
    if stage.trains == "head" and not isinstance(stage.transform, parts.Unchanged):
        return f"{stage.transform.name} changes images, but `trains: head` works on cached features. Keep one."
    if stage.trains == "head" and isinstance(stage.update, parts.SagNet | parts.DANN):
        return f"{stage.update.name} trains the backbone, which `trains: head` freezes. Keep one."
    if is_pretext(stage) and (stage.keep_head or stage.only_if_better):
        return "rotation prediction has no classifier to keep or to compare. Unset keep_head and only_if_better."
    if (stage.keep_head or stage.only_if_better) and (before is None or is_pretext(before)):
        return "keep_head and only_if_better need a stage before this one that trains a classifier. Unset them."
    linear = isinstance(stage.head, parts.Linear | parts.RSC)
    cosines = before and isinstance(before.head, parts.Cosine) and isinstance(stage.head, parts.Cosine)
    if stage.keep_head and before and (isinstance(before.head, parts.MTL) or not (linear or cosines)):
        return f"a {stage.head.name} head cannot go on from a {before.head.name} head. Set keep_head to false."
    return None


def never_starts(stage: Stage) -> str | None:
    for name, penalty in stage.penalties.items():
        if stage.steps is not None and penalty.first_step() >= stage.steps:
            return (
                f"{name} would start at step {penalty.first_step()}, but the stage has {stage.steps} steps. "
                f"Raise --steps, or lower the schedule under penalties.{name}."
            )
    return None


def check_domains(config: Config, domains: int) -> None:
    """`domains` is how many a batch holds."""
    for name, stage in config.stages.items():
        for _, part in stage.parts():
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
