"""A W&B Report on finished runs. Its panels read the runs from the project, so those that it lacks are sent there."""

import json
from pathlib import Path
from typing import Any

from mdlt_timm.errors import UserError
from mdlt_timm.evaluation.metrics import SHOTS
from mdlt_timm.integrations.wandb import mirror
from mdlt_timm.runs.folder import RunFolder
from mdlt_timm.runtime.files import parsing, write_json
from mdlt_timm.runtime.progress import Progress, say

SAVED = "wandb-report.json"  # by ENTITY/PROJECT, the Report that was made there


def save_report(runs: list[RunFolder], out: Path, target: str) -> str:
    """Make the Report in `target`, or update the one that was made from `out` before. Returns its URL.

    `out` is where `write_comparison` has put the tables of `runs`, which are the leaderboard.
    """
    entity, project = target.split("/")
    by_id = {mirror.run_id(folder): folder for folder in runs}
    with parsing(UserError(f"{out / SAVED} is damaged. Restore it, or delete it to make a new Report.")):
        saved = dict(json.loads((out / SAVED).read_bytes())) if (out / SAVED).is_file() else {}

    with mirror.session(out / "wandb", mode="online") as wandb:
        mirror.log_in(wandb)
        report = _report(by_id, (out / "tables.md").read_text(encoding="utf-8"), entity, project)
        report.id = saved.get(target, "")
        try:
            url: str = report.save().url
        except Exception as error:  # the client has no common class for what a server may answer
            anew = f" If the Report was deleted, delete {out / SAVED} too." if target in saved else ""
            raise UserError(
                f"W&B did not save the Report ({mirror.reason(error)}). "
                f"Check the key, the network and your access to {target}.{anew}"
            ) from None
        write_json(out / SAVED, {**saved, target: report.id})
        try:
            _send_missing(wandb, by_id, out, entity, project)
        except Exception as error:
            reason = mirror.reason(error)
            say(f"The Report is saved, but some runs could not be sent ({reason}). The same command tries again.")
    return url


def _send_missing(wandb: Any, by_id: dict[str, RunFolder], out: Path, entity: str, project: str) -> None:
    def finished() -> set[str]:
        there = wandb.Api().runs(f"{entity}/{project}", filters={"name": {"$in": list(by_id)}})
        return {run.id for run in there if run.state == "finished"}

    sent = finished()
    missing = [folder for run_id, folder in by_id.items() if run_id not in sent]
    with Progress("sending to W&B", len(missing), "run") as progress:
        for folder in missing:
            try:
                _send(wandb, folder, out, entity, project)
            except Exception as error:
                finished()  # if this fails too, the fault is not that run's, and each of the others would wait for it
                say(
                    f"{folder.path} could not be sent ({mirror.reason(error)}), so the Report's panels lack it. "
                    "If it was deleted on W&B, restore it there, or report to another project."
                )
            progress.advance()


def _send(wandb: Any, folder: RunFolder, out: Path, entity: str, project: str) -> None:
    run = wandb.init(project=project, **mirror.init_arguments(folder, out, entity, "online"))
    status = 1
    try:  # the run's own `with` would print a traceback
        mirror.begin(run, folder, known=False)
        mirror.summarise(run, folder)
        status = 0
    finally:
        run.finish(exit_code=status)


def _report(by_id: dict[str, RunFolder], tables: str, entity: str, project: str) -> Any:
    import wandb_workspaces.reports.v2 as wr

    def grid(*panels: Any) -> Any:
        order = [wr.OrderBy(wr.SummaryMetric("test/mean"), ascending=False)]
        chosen = wr.Runset(name="Runs", filters=f"Metric('ID') in {list(by_id)}", order=order)
        return wr.PanelGrid(runsets=[chosen], panels=list(panels))

    def bars(key: str) -> Any:
        return wr.BarPlot(title=f"Test, %: {key}", metrics=[f"test/{key}"], max_runs_to_show=len(by_id))

    def curve(key: str) -> Any:
        return wr.LinePlot(title=key, x=mirror.STEP, y=[key], max_runs_to_show=len(by_id))

    def figure(name: str) -> Any:
        return wr.MediaBrowser(title=name, media_keys=[f"figures/{name}"])

    terms = dict.fromkeys(term for run in by_id.values() for line in run.metrics() for term in line.get("train", {}))
    by_class = any("classes" in run.results()["test"] for run in by_id.values())  # runs of release 0.1 aren't scored so
    headline = ["mean", "worst", *(["balanced", "macro_f1"] if by_class else [])]
    curves = [*(f"val/{key}" for key in [*headline, "loss"]), *(f"train/{term}" for term in terms), "images_per_second"]
    gap, accuracy = wr.SummaryMetric("analysis/gap"), wr.SummaryMetric("test/mean")
    blocks = [
        wr.H1("Leaderboard"),
        wr.MarkdownBlock(tables),
        grid(*map(bars, headline), *([wr.WeavePanelSummaryTable(table_name="classes")] if by_class else [])),
        wr.H1("Curves"),
        grid(*map(curve, curves)),
        wr.H1("Accuracy by shot"),
        wr.P("The mean over (domain, class) pairs, grouped by their number of training images."),
        grid(*map(bars, SHOTS), figure("pair-accuracy"), wr.WeavePanelSummaryTable(table_name="pairs")),
        wr.H1("Transferability"),
        wr.P("Distances from a pair's features to other centroids: α same class, β same domain, γ neither."),
        grid(
            wr.ScatterPlot(title="(β + γ) − α against test accuracy", x=gap, y=accuracy),
            wr.BarPlot(title="α, β, γ", metrics=[f"analysis/{name}" for name in ("alpha", "beta", "gamma")]),
            figure("transferability-graph"),
            figure("transferability-matrix"),
        ),
    ]
    description = f"{len(by_id)} runs. `mdlt report` replaces this page whenever it is run again."
    return wr.Report(entity=entity, project=project, title="MDLT results", description=description, blocks=blocks)
