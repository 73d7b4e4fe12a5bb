"""The training loop of a stage. It names no method: the engine runs whichever parts the recipe put in the slots."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from mdlt_timm.data.loading.sampler import BatchSampler
from mdlt_timm.errors import UserError
from mdlt_timm.methods.base import Part
from mdlt_timm.runtime import rng
from mdlt_timm.runtime.faults import Stopped
from mdlt_timm.runtime.progress import Progress
from mdlt_timm.training import batches
from mdlt_timm.training.engine import Engine
from mdlt_timm.training.state import Tensors, TrainState


@dataclass
class Position:
    """How far a stage has come. Batches and random numbers follow from the step, so nothing of theirs is saved."""

    step: int = 0  # the next one to take
    hooks: int = 0  # how many of those that come before it are done
    unlogged: list[dict[str, float]] = field(default_factory=list)  # the terms of each step since the last record
    best: dict[str, Any] | None = None  # step, val, head and, unless it is frozen, backbone


SAVED_AS = ("step", "chores", "unlogged", "best")  # Position's fields, in a checkpoint


class StageLoop:
    def __init__(self, state: TrainState, name: str) -> None:
        self.state, self.name, self.stage = state, name, state.config.stages[name]
        self.steps, self.log_every = self.stage.steps, max(1, min(50, self.stage.steps // 30))
        self.distributed, network = state.distributed, state.extractor.network
        self.backbone, self.frozen = network.backbone, self.stage.trains == "head"
        self.key = rng.key(state.config.seed, name)

        trained = (None, None) if self.frozen else (self.backbone.train().model, network.prepared)
        state.cache = state.cache if self.frozen else None
        self.distributed.restart_scaler()
        self.engine = Engine(self.stage, state.counts, self.backbone.width, self.distributed, self.key, *trained)
        saved, state.interrupted = state.interrupted, None
        self.position = Position(*(saved["place"][key] for key in SAVED_AS)) if saved else Position()
        if saved:
            self.engine.restore(saved["engine"])
        else:
            if self.stage.keep_head:
                self.engine.objective.head.start_from(state.head)
            if self.stage.only_if_better:
                self.keep(None, state.finished[-1]["val"], state.head)
        self.on_device: list[dict[str, Tensor]] = []  # terms not yet fetched, so that a step never waits for the GPU
        self.saved_at = self.paused_at = time.monotonic()
        self.saved_step, self.longest = self.position.step, 0.0  # the seconds of the longest step or hook

    def run(self) -> dict[str, Any]:
        """Train, leave the selected model in the state, and return its step and validation metrics."""
        state, position = self.state, self.position
        sampler = BatchSampler(
            state.subset.shards,
            state.subset.train,
            key=self.key,
            batch_size=state.config.batch_size,
            domains_per_batch=state.config.domains_per_batch,
            weights=self.engine.objective.drawn.numpy(),
        )
        if self.frozen:
            feed = batches.cached_features(
                state.extractor, sampler, state.subset, self.stage, position.step, self.steps
            )
        else:
            feed = batches.images(state.extractor, sampler, position.step, self.steps)
        self.progress = Progress(self.name, self.steps, "step", done=position.step, show=self.distributed.is_main)
        self.clock = (position.step, state.logger.seconds[self.name])
        try:
            with self.progress:
                while True:
                    # A stop may cut any hook short. Each changes state only at its end, and is then counted.
                    for hook in self.hooks()[position.hooks :]:
                        self.pause()
                        hook()
                        position.hooks += 1
                    if position.step == self.steps:
                        break
                    self.pause()
                    with state.logger.timed(self.name):
                        self.step(*next(feed))
        except Stopped:
            self.save()
            self.distributed.on_main(state.checkpoints.wait)  # a scheduler may kill all processes once one has ended
            where = f"stopped in stage {self.name} at step {position.step} of {self.steps}"
            raise KeyboardInterrupt(f"{where}, and saved. Run the same command again to continue.") from None
        if position.best is None:
            state.head = {}
            return {"step": self.steps - 1, "val": None}
        if not self.frozen:
            state.load_backbone(position.best["backbone"])
        state.head = position.best["head"]
        return {"step": position.best["step"], "val": position.best["val"]}

    def pause(self) -> None:
        """Before each step and hook: stop if any process was told to, and save if the next might end too late."""
        now, limit = time.monotonic(), 60 * self.state.config.runtime.checkpoint_minutes
        self.longest, self.paused_at = max(self.longest, now - self.paused_at), now
        late = now - self.saved_at + self.longest >= 0.95 * limit
        stop, late = self.distributed.any(self.state.signals.stop, late)
        if stop:
            raise Stopped
        if late and self.position.step > self.saved_step:
            self.save()
        self.state.checkpoints.check()

    def step(self, rows: Any, inputs: Tensor) -> None:
        if not self.frozen:
            self.state.features.clear()
            if not self.backbone.training:
                self.backbone.train()
        pairs = batches.pairs(self.state.subset, rows, self.distributed.device)
        self.on_device.append(self.engine.train_step(self.position.step, inputs, *pairs))
        self.position.step, self.position.hooks = self.position.step + 1, 0
        self.images_per_step = rows.size
        self.progress.advance()

    def hooks(self) -> list[Callable[[], None]]:
        """What is due between the last step and the next."""
        step, last = self.position.step, self.position.step - 1

        def due(every: int) -> bool:
            return step == self.steps or (last > 0 and last % every == 0)

        hooks: list[Callable[[], None]] = [self.log] if due(self.log_every) else []
        if due(self.stage.validate_every):
            hooks += [self.save] if self.stage.is_pretext else [self.observe, self.validate, self.save]
        if step < self.steps:
            hooks += [partial(self.refresh, part) for part in self.engine.refreshing(step)]
        return hooks

    def fetch_terms(self) -> None:
        if not self.on_device:
            return
        values = iter(torch.stack([term for terms in self.on_device for term in terms.values()]).tolist())
        for step, terms in enumerate(self.on_device, self.position.step - len(self.on_device)):
            self.position.unlogged.append({name: next(values) for name in terms})
            for name, value in self.position.unlogged[-1].items():
                if not math.isfinite(value):
                    raise self.diverged(f"the term `{name}` became {value} at step {step}")
        self.on_device.clear()

    @torch.no_grad()
    def check_finite(self) -> None:
        self.fetch_terms()
        if not torch.stack(torch._foreach_norm(self.engine.weights)).isfinite().all():
            raise self.diverged(f"the weights became non-finite at step {self.position.step - 1}")

    def diverged(self, what: str) -> UserError:
        return UserError(
            f"stage {self.name}: {what}. The last good checkpoint is kept. Start a run in a new --out with a lower "
            "optimizer.lr, a lower weight for that term, or --precision fp32."
        )

    def log(self) -> None:
        logger, unlogged = self.state.logger, self.position.unlogged
        with logger.timed(self.name):
            self.fetch_terms()
        series = {name: [each[name] for each in unlogged if name in each] for terms in unlogged for name in terms}
        means = {name: sum(values) / len(values) for name, values in series.items()}
        unlogged.clear()
        stamp = self.state.stamp(self.name, self.position.step - 1)
        logger.metrics({**stamp, "train": means, "lr": self.engine.learning_rate()})
        self.progress.note = " ".join(f"{name} {value:.3f}" for name, value in means.items() if name != "objective")
        (step, seconds), self.clock = self.clock, (self.position.step, logger.seconds[self.name])
        if self.position.step > step:
            images = (self.position.step - step) * self.images_per_step
            logger.throughput({**stamp, "images_per_second": images / (self.clock[1] - seconds)})

    @torch.no_grad()
    def head(self) -> Tensors:
        return {name: tensor.detach().clone() for name, tensor in self.engine.objective.head.fold().items()}

    @torch.no_grad()
    def observe(self) -> None:
        self.check_finite()
        self.engine.average.observe(lambda: self.state.score("val", self.head()).loss)

    def validate(self) -> None:
        stale = self.state.features.clear if not self.frozen else lambda: None  # the candidate may be another backbone
        with self.engine.candidate():
            stale()
            head = self.head()
            scored = self.state.score("val", head)
            stale()
            if not math.isfinite(scored.loss):
                raise self.diverged(f"the validation loss became {scored.loss} at step {self.position.step - 1}")
            eligible = self.stage.select == "best" or self.position.step == self.steps
            if eligible and self.replaces_best(scored.metrics):
                self.keep(self.position.step - 1, scored.metrics, head)
        self.state.log_validation(self.name, self.position.step - 1, scored)

    def replaces_best(self, val: dict[str, Any]) -> bool:
        """A small validation set soon saturates, so a tie goes to the later step. The stage before must be beaten."""
        if (best := self.position.best) is None:
            return True
        lead = self.state.lead(val, best["val"])
        return lead > 0 or (lead == 0 and best["step"] is not None)

    def keep(self, step: int | None, val: dict[str, Any], head: Tensors) -> None:
        weights = {} if self.frozen else {name: t.clone() for name, t in self.backbone.state_dict().items()}
        self.position.best = {"step": step, "val": val, "head": head, "backbone": weights}

    @torch.no_grad()
    def refresh(self, part: Part) -> None:
        state, key = self.state, rng.key(self.key, self.position.step, "refresh")
        with state.logger.timed("refresh"):
            part.refresh(batches.TrainingPass(state.extractor, state.subset, key, self.engine.objective.head.embed))

    def save(self) -> None:
        self.check_finite()
        self.saved_at, self.saved_step = time.monotonic(), self.position.step
        self.state.save(
            {"place": dict(zip(SAVED_AS, vars(self.position).values(), strict=True)), "engine": self.engine.state()}
        )
