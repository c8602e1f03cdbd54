"""Keeping a run up to date with its shards, without ever leaving its readers a worse one, or none.

OUTPUT               a link to the run in use, so that one rename replaces the run together with its export
OUTPUT.previous      a link to the run that it replaced
OUTPUT.versions/     the runs themselves, and tried.json, which remembers what needn't be trained again
"""

import contextlib
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from kg.errors import InputError
from kg.versioned_json import NewerFormatError
from pipeline.storage import folders, fs
from pipeline.support import console, process
from pipeline.tokenizer.load import canonical_name
from training import export, request, runs, train
from training.data.splits import Shards, labelled_rows
from training.inference.evaluation import score_split
from training.inference.loaded import LoadedRun, identity_of
from training.settings import ExportSettings, LoadingSettings, RunTableSettings, TrainingSettings, TrainSettings
from training.tasks.metrics import Metrics

_TRIED = "tried.json"
_ADOPTING = "adopting"  # This file exists while a folder at OUTPUT makes way for the link.
_VERSION = re.compile("[0-9a-f]{16}")


class Outcome(NamedTuple):
    """`scores` has the `metric`, and its value on today's dev split for the `new` run and for the `old` one."""

    status: str  # It is `written`, `kept` or `up to date`.
    reasons: list[str]
    scores: dict[str, Any] | None = None


class RunKeeper:
    def __init__(self, settings: RunTableSettings) -> None:
        self._settings = settings
        self._output = Path(os.path.abspath(settings.output))
        self._versions = self._output.with_name(f"{self._output.name}.versions")
        self.previous = self._output.with_name(f"{self._output.name}.previous")
        if fs.is_within(str(self._output.parent), settings.shards):
            raise InputError(
                f"{settings.output} lies among the shards in {settings.shards}.\nName a folder beside them."
            )

    def plan(self) -> Outcome:
        """What is stale, as the status `stale` with its reasons. It writes nothing."""
        shards = Shards(self._settings.shards)
        reasons = self._differences(shards)
        if not reasons:
            return Outcome("stale", ["it has no such export"]) if self._lacks_export() else Outcome("up to date", [])
        tried = self._tried()
        attempt = self._attempt(shards)
        if attempt in tried and self._is_whole():
            return Outcome("kept", ["these shards and settings were tried before"], tried[attempt])
        return Outcome("stale", reasons)

    def up_to_date(self) -> Outcome:
        outcome = self.plan()
        if outcome.status != "stale":
            return outcome
        self._check_places()
        with folders.lock(str(self._versions)):
            if not os.path.lexists(self._output) and (self._versions / _ADOPTING).exists():
                self._link(self._output, self.previous.resolve())  # A job was killed between two renames.
            outcome = self.plan()  # Another job may have done it meanwhile.
            if outcome.status != "stale":
                return outcome
            shards = Shards(self._settings.shards)
            if not self._differences(shards):
                self._export(self._output)
                return outcome._replace(status="written")
            return self._train_and_compare(shards, outcome.reasons)

    def _train_and_compare(self, shards: Shards, reasons: list[str]) -> Outcome:
        old_scores = self._scores_to_beat(shards)
        attempt = self._attempt(shards)
        candidate = self._versions / attempt
        given = self._settings.given(TrainSettings)
        given.update(output=candidate, overwrite=False)
        train.run(TrainSettings(**given))
        process.release_memory()

        scores: dict[str, Any] | None = None
        if old_scores:
            task = runs.read_run(candidate).to_task()
            metric = task.main_metric
            scores = {"metric": metric, "new": self._dev_scores(candidate, shards)[metric], "old": old_scores[metric]}
            if not task.sign * (scores["new"] - scores["old"]) >= 0:
                self._record(self._tried() | {attempt: scores})
                return Outcome("kept", reasons, scores)
        self._export(candidate)
        self._replace_with(candidate)
        self._record({attempt: scores})  # So that it stays replaced if the user goes back to the previous run.
        return Outcome("written", reasons, scores)

    def _differences(self, shards: Shards) -> list[str]:
        """How the run in use differs from what the table asks for."""
        if not self._is_whole():
            return ["there is no whole, finished run"]
        earlier = runs.read_run(self._output).request
        asked = self._request(shards)
        reasons = []
        if not request.same_graph(earlier["shards"][0]["graph"], asked["shards"][0]["graph"]):
            reasons.append("the graph changed")
        elif not request.same_shards(earlier["shards"][0], asked["shards"][0]):
            reasons.append("the shards changed")
        if fs.fingerprint(earlier["given"], earlier["encoder"]) != fs.fingerprint(asked["given"], asked["encoder"]):
            reasons.append("its settings or its encoder changed")
        return reasons

    def _request(self, shards: Shards) -> request.RunRequest:
        """What the trainer will record, worked out without torch, so that a night with nothing to do is quick."""
        given = self._settings.given(TrainingSettings)
        if not self._settings.graph_only:
            given["model"] = canonical_name(given.get("model") or shards.manifest.tokenizer)
        encoder = request.of_encoder(given.get("model"))
        return {"given": given, "shards": [request.of_shards(shards.manifest)], "encoder": encoder}

    def _attempt(self, shards: Shards) -> str:
        """A name for training on these shards against the run in use."""
        return fs.fingerprint(self._request(shards), identity_of(str(self._output), "torch"))[:16]

    def _is_whole(self) -> bool:
        try:
            runs.verify(self._output, runs.read_run(self._output))
        except NewerFormatError:
            raise
        except InputError:
            return False
        return True

    def _scores_to_beat(self, shards: Shards) -> Metrics | None:
        """Those of the run in use. Where the two can't be compared, that is refused before any training."""
        if not self._is_whole():
            return None
        info = runs.read_run(self._output)
        try:
            if not labelled_rows(shards.manifest, "dev"):
                raise InputError(f"{shards.folder} has no labelled dev rows.")
            if (info.task, info.texts) != (shards.manifest.task, shards.manifest.texts):
                raise InputError(f"Its task is {info.task}, and that of the shards is {shards.manifest.task}.")
            return self._dev_scores(self._output, shards)
        except InputError as error:
            if self._settings.overwrite:
                return None
            raise InputError(
                f"{self._settings.output} is not replaced, since it can't be compared with a new run. "
                f"{str(error).splitlines()[0]}\nTo replace it where that is so, set overwrite = true in its table."
            ) from error

    def _dev_scores(self, run: Path, shards: Shards) -> Metrics:
        settings = LoadingSettings(run, device=self._settings.device, precision=self._settings.precision)
        scored = score_split(LoadedRun.from_settings(settings), shards, "dev")
        return scored.task.report(scored.outputs, scored.rows)

    def _lacks_export(self, run: Path | None = None) -> bool:
        if not self._settings.export:
            return False
        from training.inference import onnx_runtime

        run = run or self._output
        wanted = onnx_runtime.INT8 if self._settings.export == "int8" else onnx_runtime.FLOAT
        with contextlib.suppress(InputError):
            return onnx_runtime.latest_file(run, runs.read_run(run)).name != wanted
        return True

    def _export(self, run: Path) -> None:
        if self._lacks_export(run):
            export.run(ExportSettings(run, int8=self._settings.export == "int8", shards=self._settings.shards))

    def _check_places(self) -> None:
        """Refuse to move or to replace anything that isn't a run of ours."""
        has_run = (self._output / runs.RUN).exists() or (self._output / runs.UNFINISHED).exists()
        if not self._output.is_symlink():
            folders.check_owned(str(self._output), "output", lambda name: has_run)
        names = (_TRIED, _ADOPTING)
        folders.check_owned(str(self._versions), "output", lambda name: name in names or bool(_VERSION.fullmatch(name)))
        if os.path.lexists(self.previous) and not self.previous.is_symlink():
            raise InputError(f"{self.previous} is where the replaced run is kept, and is taken.\nMove it.")

    def _replace_with(self, candidate: Path) -> None:
        output = self._output
        if output.is_symlink():
            if self._is_whole():
                self._link(self.previous, output.resolve())
        elif output.exists():  # The trainer made it, as a folder, over which no link can be renamed.
            adopted = self._versions / os.urandom(8).hex()
            self._link(self.previous, adopted)
            (self._versions / _ADOPTING).touch()
            output.rename(adopted)
        self._link(output, candidate)
        (self._versions / _ADOPTING).unlink(missing_ok=True)

    def _link(self, link: Path, target: Path) -> None:
        """Make or replace a link in one step. It is relative, so that it holds wherever the folder is mounted."""
        draft = self._versions / ".link"
        draft.unlink(missing_ok=True)
        draft.symlink_to(os.path.relpath(target.resolve(), link.parent.resolve()))
        draft.replace(link)
        fs.force_to_disk([link.parent])

    def _tried(self) -> dict[str, Any]:
        with contextlib.suppress(OSError, ValueError):
            return fs.read_json(str(self._versions / _TRIED))
        return {}

    def _record(self, tried: dict[str, Any]) -> None:
        """Write what was tried, and remove the runs that neither link leads to."""
        fs.write_json(str(self._versions / _TRIED), tried)
        folders.remove_drafts(str(self._versions))
        kept = {self._output.resolve(), self.previous.resolve()}
        for path in self._versions.iterdir():
            if _VERSION.fullmatch(path.name) and path.resolve() not in kept:
                fs.remove(str(path))


def describe(output: Path, previous: Path, outcome: Outcome) -> str:
    lines = [f"Output     {output}: {outcome.status}", *(f"  {reason}" for reason in outcome.reasons)]
    if outcome.scores:
        new, old = (console.score(outcome.scores[name]) for name in ("new", "old"))
        lines.append(f"Dev        the new run's {outcome.scores['metric']} is {new}, and the old one's {old}")
    if outcome.status == "written" and previous.exists():
        lines.append(f"Previous   {previous}")
    return "\n".join(lines)
