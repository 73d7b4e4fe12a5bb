"""A run from end to end. The only module that knows training, reporting and the integrations."""

import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from mdlt_timm.config.load import load
from mdlt_timm.config.merge import Layer, command_digest
from mdlt_timm.config.schema import Runtime
from mdlt_timm.errors import UserError
from mdlt_timm.integrations.hub.card import write_card
from mdlt_timm.integrations.hub.push import check_push, push
from mdlt_timm.integrations.wandb.mirror import keep_run_id
from mdlt_timm.integrations.wandb.tracker import Tracker, check_tracking
from mdlt_timm.runs.folder import RunFolder
from mdlt_timm.runtime.distributed import Distributed
from mdlt_timm.runtime.faults import Signals, explained
from mdlt_timm.training import outputs, resume, setup
from mdlt_timm.training.exporting import restore_model
from mdlt_timm.training.fitting import fit_stage
from mdlt_timm.training.loop import StageLoop


def run(recipes: list[Layer], out: Path, started: float) -> dict[str, Any]:
    """Start, continue or recognise the run in `out`, and return its results."""
    folder = RunFolder(out)
    asked = load(recipes, folder)
    runtime = asked.runtime
    with explained(), Signals() as signals, ExitStack() as stack:
        # Plan the run, and refuse whatever cannot work, before the folder is touched.
        distributed = stack.enter_context(Distributed(asked.precision))
        distributed.on_main(lambda: _check_destinations(runtime))
        shards = setup.open_data(stack, asked, distributed)
        config, subset, plan = setup.resolve_for(asked, shards, distributed, started)
        distributed.on_main(lambda: resume.take(stack, folder, config, shards))

        if distributed.on_main(lambda: folder.finished):
            distributed.say(f"{folder.path} is already finished; nothing to train.")
            distributed.on_main(lambda: restore_model(folder, config, subset))
            distributed.on_main(lambda: _write_views(folder, runtime))  # in case it was killed in its last seconds
        else:
            distributed.on_main(lambda: setup.check_reachable(subset))
            for reason in plan.reasons:
                distributed.say(reason)
            # Build the model, and bring it to where the newest checkpoint left it.
            origin = {"command": command_digest(recipes), "plan": vars(plan)}
            distributed.on_main(lambda: keep_run_id(folder))
            state = setup.start(stack, folder, config, subset, distributed, signals, origin)
            timed, tracker = state.logger.timed, None
            state.logger.seconds["start-up"] = time.perf_counter() - started
            if runtime.track and distributed.is_main:
                with timed("tracking"):
                    tracker = stack.enter_context(closing(Tracker(distributed.accelerator, folder, runtime)))
                state.logger.listeners.append(tracker.log)

            # Each stage selects a model on validation, which is then tested and saved.
            for name, stage in list(config.running().items())[len(state.finished) :]:
                if stage.fit:
                    selected = fit_stage(state, name)
                else:
                    with signals.deferred():  # until the loop has saved
                        selected = StageLoop(state, name).run()
                state.finish_stage(name, selected, folder.stage_model(name))

            # Predictions, the exported model, the analyses and results.json; then what is drawn from them.
            outputs.write(state, folder)
            if distributed.is_main:
                with timed("report"):
                    _write_views(folder, runtime)
            if tracker:
                with timed("tracking"):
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


def _write_views(folder: RunFolder, runtime: Runtime) -> None:
    """The card and the page, unless they are there: the user may have added to them."""
    if not (folder.model / "README.md").exists():
        write_card(folder)
    if runtime.report and not folder.report_file.exists():
        from mdlt_timm.reporting.run.page import write_run_report  # matplotlib takes a while to import

        write_run_report(folder)
