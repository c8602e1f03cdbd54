"""What a command's jobs came to: printed as it goes for a person, or at the end as JSON for a scheduler."""

import contextlib
import json
import traceback
from collections.abc import Iterator
from typing import Any, Protocol

from kg.errors import CagbertError
from kg.support import cli, console


class Job(Protocol):
    @property
    def name(self) -> str:
        """As in jobs.toml, or empty."""

    @property
    def output(self) -> str: ...


class Outcomes:
    """`kind` names one job, such as "dataset". If it is `quiet`, nothing is printed and a failure is raised."""

    def __init__(self, kind: str, as_json: bool = False, quiet: bool = False) -> None:
        self._kind, self._as_json, self._quiet = kind, as_json, quiet
        self._jobs: list[dict[str, Any]] = []
        self.values: dict[str, Any] = {}
        self._statuses: set[int] = set()

    @contextlib.contextmanager
    def catching(self, job: Job | None = None) -> Iterator[None]:
        """Record a failure of one job, or of the whole command, and go on."""
        try:
            yield
        except Exception as failure:
            if self._quiet:
                raise
            if not isinstance(failure, CagbertError | OSError | MemoryError):
                if not job:
                    raise
                traceback.print_exc()  # A fault of ours, which still mustn't stop the other jobs.
            message = cli.message_of(failure)
            console.error(f"{job.name}: {message}" if job and job.name else message)
            self._statuses.add(cli.status_of(failure))
            if job:
                self.add(job, "", status="failed", error=message)
            else:
                self.values["error"] = message

    def add(self, job: Job, text: str, **values: Any) -> None:
        self._jobs.append({"name": job.name or None, "output": job.output, **values})
        if text:
            self.say(f"\n{self._kind.title():<10} {job.name}\n{text}" if job.name else text)

    def say(self, text: str) -> None:
        if not (self._as_json or self._quiet):
            with contextlib.suppress(BrokenPipeError):  # The job goes on though nobody reads.
                print(console.printable(text), flush=True)

    def finish(self) -> int:
        """The exit status: 2 if every failure was bad input, and 1 if any was something else."""
        failed = [job["name"] for job in self._jobs if job["status"] == "failed"]
        if failed and len(self._jobs) > 1:
            console.error(f"{len(failed)} of {len(self._jobs)} {self._kind}s failed: {console.listed(failed, 20)}")
        if self._as_json:
            print(json.dumps({"ok": not self._statuses, **self.values, f"{self._kind}s": self._jobs}))
        return min(self._statuses, default=0)
