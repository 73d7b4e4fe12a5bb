"""A run from end to end: claim the folder, train each stage, test, export, report."""

import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from mdlt_timm.config.compatibility import check_processes
from mdlt_timm.config.schema import DEMO_DATA, Config, Runtime
from mdlt_timm.data.demo import prepare_demo
from mdlt_timm.data.loading.subset import Subset
from mdlt_timm.data.shards.manifest import MANIFEST
from mdlt_timm.data.shards.reader import Shards
from mdlt_timm.errors import UserError
from mdlt_timm.evaluation import analysis
from mdlt_timm.integrations.hub.card import write_card
from mdlt_timm.integrations.hub.push import check_push, push
from mdlt_timm.integrations.wandb.tracker import Tracker, check_tracking
from mdlt_timm.models.extractor import FeatureExtractor
from mdlt_timm.runs.folder import RunFolder
from mdlt_timm.runtime.distributed import Distributed
from mdlt_timm.runtime.faults import Signals, explained
from mdlt_timm.training import checkpoints, outputs, resume, setup
from mdlt_timm.training.logger import Logger
from mdlt_timm.training.loop import StageLoop
from mdlt_timm.training.state import TrainState


def run(config: Config, out: Path) -> dict[str, Any]:
    """Start, continue or recognise the run in `out`, and return its results."""
    started = time.perf_counter()
    config, folder = config.model_copy(deep=True), RunFolder(out)
    location, runtime = config.data.location, config.runtime
    if location is None:
        raise UserError("no data was given. Add --data SHARDS, a folder made by `mdlt prepare` or its URL.")
    with explained(), Signals() as signals, ExitStack() as stack:
        distributed = stack.enter_context(Distributed(config.precision))
        check_processes(config, distributed.count)
        distributed.on_main(lambda: _check_destinations(runtime))

        def hold() -> None:
            stack.enter_context(resume.hold(folder, config))
            if location == DEMO_DATA and not (folder.shards / MANIFEST).is_file():
                prepare_demo(folder.shards)

        if location == DEMO_DATA:
            distributed.on_main(hold)
        shards = Shards(str(folder.shards) if location == DEMO_DATA else location, runtime.cache_dir, runtime.cache_gb)
        subset = setup.complete(config, shards, distributed)
        if location != DEMO_DATA:
            distributed.on_main(hold)
        distributed.on_main(lambda: resume.check_same_run(folder, config, shards))
        if distributed.on_main(lambda: folder.finished):
            distributed.say(f"{folder.path} is already finished; nothing to train.")
            if distributed.is_main:  # in case it was killed in its last seconds
                _write_views(folder, runtime)
        else:
            state, saved = _open_job(config, folder, subset, distributed, signals, stack)
            state.logger.seconds["start-up"] = time.perf_counter() - started
            tracker = None
            if runtime.track and distributed.is_main:
                with state.logger.timed("tracking"):
                    tracker = stack.enter_context(closing(Tracker(distributed.accelerator, folder, runtime)))
                state.logger.listeners.append(tracker.log)
            _train(state, folder, saved)
            _finish(state, folder)
            if tracker:
                with state.logger.timed("tracking"):
                    tracker.summarise()
        if runtime.push and distributed.is_main:
            push(folder, runtime.push, public=runtime.public)
        return distributed.on_main(folder.results)


def _check_destinations(runtime: Runtime) -> None:
    check_tracking(runtime)
    if runtime.push:
        check_push(runtime.push, runtime.public)
    elif runtime.public:
        raise UserError("--public only means something with --push USER/REPO. Add that, or leave it out.")


def _open_job(
    config: Config, folder: RunFolder, subset: Subset, distributed: Distributed, signals: Signals, stack: ExitStack
) -> tuple[TrainState, dict[str, Any] | None]:
    """The job as its newest checkpoint left it, and the state of the stage that was running, if one was."""
    store = stack.enter_context(closing(checkpoints.Checkpoints(folder.checkpoints)))
    newest = distributed.on_main(store.newest)
    saved = checkpoints.load(newest) if newest else setup.borrowed_model(config, subset.shards) if config.init else {}
    network = setup.build_network(config, subset, distributed)
    extractor = stack.enter_context(
        closing(FeatureExtractor(network, subset.shards, config.runtime, lambda: signals.stop))
    )
    distributed.on_main(lambda: resume.begin(folder, config, subset.shards, distributed))
    state = TrainState(
        config, subset, extractor, store, Logger(folder, saved.get("records", []), distributed.is_main), signals
    )
    if distributed.is_main:
        stack.callback(resume.record_time, folder, state.logger.seconds)
    if saved:
        state.restore(saved)
    domains = len(subset.training_domains)
    sizes = f"{len(subset.train)} training images in {domains} domain{'s' * (domains > 1)}"
    hardware = f"{distributed.count} × {distributed.device.type}, {distributed.precision}"
    distributed.say(f"{config.name}: {config.model.name} at {config.model.image_size} px, {sizes}, {hardware}")
    for doubt in setup.doubts(config, network.backbone):
        distributed.say(f"Warning: {doubt}")
    if newest:
        step = f" at step {saved['stage']['place']['step']}" if saved["stage"] else ""
        distributed.say(
            f"continuing from {newest.name}, in stage {min(len(state.finished) + 1, len(config.stages))}{step}"
        )
    return state, saved.get("stage")


def _train(state: TrainState, folder: RunFolder, saved: dict[str, Any] | None) -> None:
    for name in list(state.config.stages)[len(state.finished) :]:
        with state.signals.deferred():
            selected = StageLoop(state, name, saved).run()
        saved = None
        test = state.score("test", state.head).metrics if selected["val"] else None
        state.finished.append({"name": name, **selected, "test": test})
        if state.extractor.distributed.is_main:
            state.checkpoints.save({**state.model(), "records": state.logger.records}, folder.stage_model(name))
        state.save(None)


def _finish(state: TrainState, folder: RunFolder) -> None:
    subset, timed, runtime = state.subset, state.logger.timed, state.config.runtime
    test = state.score("test", state.head)
    summary = outputs.gather_results(state, test)
    if runtime.report:
        with timed("analysis"):
            rows = analysis.sample_rows(subset)
            sample = state.extractor.features("analysis", rows).cpu().numpy()
    if not state.extractor.distributed.is_main:
        return
    with timed("export"):
        outputs.write_predictions(state, folder, test)
        outputs.write_model(state, folder)
    if runtime.report:
        with timed("analysis"):
            tested = state.features["test"].cpu().numpy()
            summary["analysis"] = analysis.write_analysis(folder, subset, rows, sample, test, tested)
    state.checkpoints.wait()
    resume.record_time(folder, state.logger.seconds)
    resume.finish(folder, summary)
    with timed("report"):
        _write_views(folder, runtime)


def _write_views(folder: RunFolder, runtime: Runtime) -> None:
    """The card and the page, unless they are there: the user may have added to them."""
    if folder.model.is_dir() and not (folder.model / "README.md").exists():
        write_card(folder)
    if runtime.report and not folder.report_file.exists():
        from mdlt_timm.reporting.run.page import write_run_report  # matplotlib takes a while to import

        write_run_report(folder)
