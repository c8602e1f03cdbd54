"""The step that indexes a pool for searching, and its command."""

import sys

from pipeline.jobs import launcher
from pipeline.settings import RunnerSettings
from pipeline.support import cli, console
from training.results import IndexResult
from training.retrieval import vectors
from training.retrieval.folder import IndexInfo
from training.retrieval.job import IndexBuild
from training.settings import IndexSettings

_SOURCES = {
    "dev": "dev queries",
    "train": "train queries, each left out",
    "pool": "of the pool's questions, each left out",
}


@cli.command
def main(argv: list[str]) -> None:
    settings = launcher.parse_command(argv, "index", IndexSettings, "--input faq.csv --output out/faq")
    print(run(settings).summary)


def run(settings: IndexSettings) -> IndexResult:
    build = IndexBuild(settings, launcher.checked_runner(settings, "index"))
    try:
        info = build.up_to_date()
    finally:
        vectors.release()
    work_done = "up to date; nothing was rewritten"
    if build.reasons:
        work_done = f"written; the model read {build.embedded:,} new texts" if info.model else "written"
    lines = [
        f"Index      {settings.output} ({work_done})",
        f"Entries    {info.entries:,}",
        f"Model      {info.model or 'none, so it searches by words alone'}",
        f"Graph      {info.store or 'none'}",
        f"Weights    {_describe_weights(info)}",
    ]
    if info.reranker:
        before, after = map(console.score, info.reranker.dev_mrr)
        use = f"reads the query with the first hits' {info.reranker.field}"
        if not info.reranker.weights:
            use = "is not used, since it doesn't clearly help"
        lines.append(f"Reranker   {info.reranker.run} {use}: MRR on dev goes from {before} to {after}")
    lines.append(f"Next       {console.command('search', '--index', settings.output, '--text', 'a question')}")
    summary = console.printable("\n".join(lines))
    return IndexResult(settings.output, summary, info.entries, build.embedded, build.reasons)


def why_stale(settings: IndexSettings) -> list[str]:
    """Why indexing would write anything. It writes nothing itself."""
    build = IndexBuild(settings, RunnerSettings())
    try:
        build.inspect()
    finally:
        vectors.release()
    return build.reasons


def _describe_weights(info: IndexInfo) -> str:
    sources = [f"{count:,} {_SOURCES[source]}" for source, count in info.weights_from.items()]
    described = f"chosen on {' and '.join(sources)}" if sources else "the defaults"
    if info.is_calibrated:
        return described
    return f"{described}. Labelled queries, as --train or --dev, would choose better and give hits a confidence."


if __name__ == "__main__":
    sys.exit(main())
