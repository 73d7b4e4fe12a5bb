"""A run from end to end: claim the folder, train each stage, test, export, report."""

import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from mdlt_timm.config.compatibility import check_processes
from mdlt_timm.config.schema import DEMO_DATA, Config, Runtime
from mdlt_timm.data.benchmarks.demo import prepare_demo
from mdlt_timm.data.loading.subset import View
from mdlt_timm.data.shards.manifest import MANIFEST
from mdlt_timm.data.shards.reader import Shards
from mdlt_timm.errors import UserError
from mdlt_timm.evaluation import analysis
from mdlt_timm.integrations.hub.card import write_card
from mdlt_timm.integrations.hub.push import check_push, push
from mdlt_timm.integrations.wandb.tracker import Tracker, check_tracking
from mdlt_timm.models.extractor import Passes
from mdlt_timm.runs.folder import RunFolder
from mdlt_timm.runtime.distributed import Processes
from mdlt_timm.runtime.faults import Signals, explained
from mdlt_timm.training import checkpoints
from mdlt_timm.training import outputs as results
from mdlt_timm.training import resume as claim
from mdlt_timm.training import setup as prelude
from mdlt_timm.training.logger import Journal
from mdlt_timm.training.loop import StageLoop
from mdlt_timm.training.state import Job


def run(config: Config, out: Path) -> dict[str, Any]:
    """Start, continue or recognise the run in `out`, and return its results."""
    started = time.perf_counter()
    config, folder = config.model_copy(deep=True), RunFolder(out)
    location, runtime = config.data.location, config.runtime
    if location is None:
        raise UserError("no data was given. Add --data SHARDS, a folder made by `mdlt prepare` or its URL.")
    with explained(), Signals() as signals, ExitStack() as stack:
        processes = Processes(config.precision)
        check_processes(config, processes.count)
        processes.on_main(lambda: _check_destinations(runtime))

        def hold() -> None:
            stack.enter_context(claim.hold(folder, config))
            if location == DEMO_DATA and not (folder.shards / MANIFEST).is_file():
                prepare_demo(folder.shards)

        if location == DEMO_DATA:
            processes.on_main(hold)
        shards = Shards(str(folder.shards) if location == DEMO_DATA else location, runtime.cache_dir, runtime.cache_gb)
        view = prelude.complete(config, shards, processes)
        if location != DEMO_DATA:
            processes.on_main(hold)
        processes.on_main(lambda: claim.check_same_run(folder, config, shards))
        if processes.on_main(lambda: folder.finished):
            processes.say(f"{folder.path} is already finished; nothing to train.")
            if processes.is_main:  # in case it was killed in its last seconds
                _write_views(folder, runtime)
        else:
            job, saved = _open_job(config, folder, view, processes, signals, stack)
            job.journal.seconds["start-up"] = time.perf_counter() - started
            tracker = None
            if runtime.track and processes.is_main:
                with job.journal.timed("tracking"):
                    tracker = stack.enter_context(closing(Tracker(processes.accelerator, folder, runtime)))
                job.journal.listeners.append(tracker.log)
            _train(job, folder, saved)
            _finish(job, folder)
            if tracker:
                with job.journal.timed("tracking"):
                    tracker.summarise()
        if runtime.push and processes.is_main:
            push(folder, runtime.push, public=runtime.public)
        return processes.on_main(folder.results)


def _check_destinations(runtime: Runtime) -> None:
    check_tracking(runtime)
    if runtime.push:
        check_push(runtime.push, runtime.public)
    elif runtime.public:
        raise UserError("--public only means something with --push USER/REPO. Add that, or leave it out.")


def _open_job(
    config: Config, folder: RunFolder, view: View, processes: Processes, signals: Signals, stack: ExitStack
) -> tuple[Job, dict[str, Any] | None]:
    """The job as its newest checkpoint left it, and the state of the stage that was running, if one was."""
    store = stack.enter_context(closing(checkpoints.Checkpoints(folder.checkpoints)))
    newest = processes.on_main(store.newest)
    saved = checkpoints.load(newest) if newest else prelude.borrowed_model(config, view.shards) if config.init else {}
    network = prelude.build_network(config, view, processes)
    passes = stack.enter_context(closing(Passes(network, view.shards, config.runtime, lambda: signals.stop)))
    processes.on_main(lambda: claim.begin(folder, config, view.shards, processes))
    job = Job(config, view, passes, store, Journal(folder, saved.get("records", []), processes.is_main), signals)
    if processes.is_main:
        stack.callback(claim.record_time, folder, job.journal.seconds)
    if saved:
        job.restore(saved)
    domains = len(view.training_domains)
    sizes = f"{len(view.train)} training images in {domains} domain{'s' * (domains > 1)}"
    hardware = f"{processes.count} × {processes.device.type}, {processes.precision}"
    processes.say(f"{config.name}: {config.model.name} at {config.model.image_size} px, {sizes}, {hardware}")
    for doubt in prelude.doubts(config, network.backbone):
        processes.say(f"Warning: {doubt}")
    if newest:
        step = f" at step {saved['stage']['place']['step']}" if saved["stage"] else ""
        processes.say(f"continuing from {newest.name}, in stage {min(len(job.finished) + 1, len(config.stages))}{step}")
    return job, saved.get("stage")


def _train(job: Job, folder: RunFolder, saved: dict[str, Any] | None) -> None:
    for name in list(job.config.stages)[len(job.finished) :]:
        with job.signals.deferred():
            selected = StageLoop(job, name, saved).run()
        saved = None
        test = job.score("test", job.head).metrics if selected["val"] else None
        job.finished.append({"name": name, **selected, "test": test})
        if job.passes.processes.is_main:
            job.checkpoints.save({**job.model(), "records": job.journal.records}, folder.stage_model(name))
        job.save(None)


def _finish(job: Job, folder: RunFolder) -> None:
    view, timed, runtime = job.view, job.journal.timed, job.config.runtime
    test = job.score("test", job.head)
    summary = results.gather_results(job, test)
    if runtime.report:
        with timed("analysis"):
            rows = analysis.sample_rows(view)
            sample = job.passes.features("analysis", rows).cpu().numpy()
    if not job.passes.processes.is_main:
        return
    with timed("export"):
        results.write_predictions(job, folder, test)
        results.write_model(job, folder)
    if runtime.report:
        with timed("analysis"):
            tested = job.features["test"].cpu().numpy()
            summary["analysis"] = analysis.write_analysis(folder, view, rows, sample, test, tested)
    job.checkpoints.wait()
    claim.record_time(folder, job.journal.seconds)
    claim.finish(folder, summary)
    with timed("report"):
        _write_views(folder, runtime)


def _write_views(folder: RunFolder, runtime: Runtime) -> None:
    """The card and the page, unless they are there: the user may have added to them."""
    if folder.model.is_dir() and not (folder.model / "README.md").exists():
        write_card(folder)
    if runtime.report and not folder.report_file.exists():
        from mdlt_timm.reporting.run.page import write_run_report  # matplotlib takes a while to import

        write_run_report(folder)
