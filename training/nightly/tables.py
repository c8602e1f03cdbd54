"""The tables of a jobs.toml as steps, in the order that their paths imply."""

import graphlib
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, TypeVar

from kg.errors import InputError
from pipeline.jobs import config
from pipeline.jobs.dataset.build import inject_dataset
from pipeline.jobs.dataset.plan import DatasetJob, DatasetPlan
from pipeline.jobs.graph import Graph, GraphPlan, load_graph, plan_graph
from pipeline.jobs.outcomes import Reporter
from pipeline.settings import SPLITS, InjectSettings, RunnerSettings
from pipeline.storage import fs
from pipeline.support import console
from pipeline.support.settings import Settings
from training import index, predict
from training.nightly import replacing
from training.settings import IndexSettings, PredictSettings, RunSettings, RunTableSettings

GRAPH = "graph"

_Table = TypeVar("_Table", bound=Settings)


class Step(NamedTuple):
    """`do` does what is stale, or in a dry run only finds that out, and reports it."""

    group: str
    name: str
    output: str
    inputs: list[str]
    do: Callable[["Step"], None]

    def reads(self, other: "Step") -> bool:
        """Whether any of its inputs, or the folder that a glob begins with, lies in the other's output."""
        places = [re.split(r"[*?\[]", path)[0] or "." for path in self.inputs if path]
        return bool(other.output) and any(fs.is_within(place, other.output) for place in places)


class Tables:
    """Reading a jobs.toml refuses a mistake in any of its tables, before any work is done."""

    def __init__(self, settings: RunSettings, reporter: Reporter, dry_run: bool) -> None:
        self._path = settings.config
        self._reporter = reporter
        self._dry_run = dry_run
        self._flags = settings.given(RunnerSettings)
        self._job = config.job_of(InjectSettings(config=self._path, **self._flags), needs_datasets=False)
        self._graph_plan: GraphPlan | None = None
        self._graph: Graph | None = None
        self._steps = list(self._read_steps())
        if not self._steps:
            raise InputError(f"{self._path} has nothing to do.\nAdd a table, such as [datasets.NAME] or [runs.NAME].")
        config.check_apart([step.output for step in self._steps if step.output])

    def in_order(self) -> Iterator[tuple[Step, list[Step]]]:
        """Each step, with those that it needs."""
        steps = self._steps
        needs = {}
        for number, step in enumerate(steps):
            needs[number] = [at for at, other in enumerate(steps) if _needs(step, other)]
        try:
            order = list(graphlib.TopologicalSorter(needs).static_order())
        except graphlib.CycleError as error:
            names = " and ".join(dict.fromkeys(f"[{steps[at].group}.{steps[at].name}]" for at in error.args[1]))
            raise InputError(f"{self._path}: {names} each read what the other writes.\nChange a path.") from None
        return ((steps[number], [steps[at] for at in needs[number]]) for number in order)

    def _read_steps(self) -> Iterator[Step]:
        graph = self._job.graph
        has_datasets = bool(self._job.datasets)
        if graph.kg or (graph.store and has_datasets):
            yield Step(GRAPH, GRAPH, graph.store or "", [], self._load_graph)
        for job in self._job.datasets:
            inputs = [job.dataset.input or "", *(path for split in SPLITS for path in getattr(job.dataset, split))]
            yield Step("datasets", job.name, job.output, inputs, partial(self._inject, job))
        for name, run in self._tables_of("runs", RunTableSettings):
            inputs = [run.shards, run.model or ""]
            yield Step("runs", name, str(run.output), inputs, partial(self._train, run))
        for name, pool in self._tables_of("indexes", IndexSettings):
            inputs = [*pool.input, *pool.train, *pool.dev, pool.store or "", pool.run or ""]
            yield Step("indexes", name, pool.output, inputs, partial(self._index, pool))
        for name, corpus in self._tables_of("predictions", PredictSettings):
            if not corpus.output_dir:
                raise InputError(f"{self._path}, in [predictions.{name}]: output_dir is missing.")
            inputs = [*corpus.input, corpus.run, corpus.store or ""]
            yield Step("predictions", name, corpus.output_dir, inputs, partial(self._predict, corpus))

    def _tables_of(self, group: str, settings: type[_Table]) -> Iterator[tuple[str, _Table]]:
        for name, values in config.read_group(self._path, group, settings, self._flags).items():
            try:
                yield name, settings(**values)
            except InputError as error:
                raise InputError(f"{self._path}, in [{group}.{name}]: {error}") from error

    def _load_graph(self, _: Step) -> None:
        self._graph_plan = plan_graph(self._job.graph)
        if self._dry_run:
            self._reporter.add_graph_plan(self._graph_plan)
        else:
            self._graph = load_graph(self._graph_plan, self._job.runner)
            self._reporter.add_graph(self._graph)

    def _inject(self, job: DatasetJob, _: Step) -> None:
        plan = DatasetPlan(job, self._graph_plan)
        if self._dry_run:
            self._reporter.add_plan(job, plan.reasons(plan.output.inspect()))
        else:
            self._reporter.add_outcome(job, inject_dataset(plan, self._graph, self._job.runner))

    def _train(self, settings: RunTableSettings, step: Step) -> None:
        keeper = replacing.RunKeeper(settings)
        outcome = keeper.plan() if self._dry_run else keeper.up_to_date()
        if outcome.status == "kept" and not self._dry_run:
            console.warn(f"{step.name}: {settings.output} has not learnt from today's shards.")
        self._reporter.add(step, replacing.describe(settings.output, keeper.previous, outcome), **outcome._asdict())

    def _index(self, settings: IndexSettings, step: Step) -> None:
        if self._dry_run:
            self._reporter.add_plan(step, index.why_stale(settings))
            return
        made = index.run(settings)
        status = "written" if made.reasons else "up to date"
        fields = {"reasons": made.reasons, "entries": made.entries, "embedded": made.embedded}
        self._reporter.add(step, made.summary, status=status, **fields)

    def _predict(self, settings: PredictSettings, step: Step) -> None:
        if self._dry_run:
            self._reporter.add_plan(step, predict.why_stale(settings))
            return
        outcome = predict.run_corpus_job(settings)
        self._reporter.add(step, outcome.summary(), **outcome.json_fields())


def _needs(step: Step, other: Step) -> bool:
    if step is other:
        return False
    return step.reads(other) or (step.group == "datasets" and other.group == GRAPH)
