"""The step that does whatever is stale in a jobs.toml, and its command."""

import sys

from pipeline.jobs import launcher
from pipeline.jobs.outcomes import Reporter
from pipeline.support import cli
from training.nightly.tables import Step, Tables
from training.results import JobsResult
from training.settings import RunCommandSettings, RunSettings


@cli.command
def main(argv: list[str]) -> int:
    reporter = Reporter(as_json="--json" in argv)
    with reporter.catching():
        settings = launcher.parse_command(argv, "run", RunCommandSettings, "--config jobs.toml --json")
        launcher.checked_runner(settings, "run")
        _do_all(settings, reporter)
    return reporter.finish()


def run(settings: RunSettings) -> JobsResult:
    """As the command, but it prints no summary. A table's failure is in the result, and is not raised."""
    reporter = Reporter(as_json=True)
    _do_all(settings, reporter)
    report = reporter.as_json()
    return JobsResult(settings.config, reporter.text(), report["ok"], report)


def _do_all(settings: RunSettings, reporter: Reporter) -> None:
    statuses: dict[tuple[str, str], str] = {}

    def with_status(steps: list[Step], *wanted: str) -> list[str]:
        return [step.output or step.name for step in steps if statuses[step.group, step.name] in wanted]

    for step, needed in Tables(settings, reporter, settings.dry_run).in_order():
        reporter.begin(step.group)
        failed = with_status(needed, "failed", "skipped")
        stale = [] if step.group == "datasets" else with_status(needed, "stale")
        if failed:
            reporter.add(step, f"Skipped    since it needs {failed[0]}", status="skipped", needs=failed)
        elif stale:
            reporter.add_plan(step, [f"{place} is stale" for place in stale])
        else:
            with reporter.catching(step):
                step.do(step)
        statuses[step.group, step.name] = reporter.last_status


if __name__ == "__main__":
    sys.exit(main())
