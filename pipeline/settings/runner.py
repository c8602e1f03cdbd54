"""Where a job's units run."""

from collections.abc import Mapping, Sequence
from typing import Any

from kg.errors import InputError
from kg.support.process import usable_cores
from kg.support.settings import Kind, Settings, setting
from pipeline.storage import fs


class BeamOptions(Kind[tuple[str, ...], Mapping[str, Any] | Sequence[str]]):
    """Kept as the words of a command line, which is how Beam takes them."""

    parsing = None
    wanted = "a table of Beam's options"

    @staticmethod
    def hold(value: Any) -> tuple[str, ...]:
        if not isinstance(value, Mapping):
            return (value,) if isinstance(value, str) else tuple(value)
        given = {name: item for name, item in value.items() if item is not None and item is not False}
        return tuple(f"--{name}" if item is True else f"--{name}={Kind.hold(item)}" for name, item in given.items())


class Runner(Settings, group="Beam (its other options pass through)"):
    runner: str = setting("DaskRunner, or another of Beam's", default="DirectRunner", metavar="NAME")
    direct_num_workers: int | None = setting(
        "local processes, or 0 for every core (default: by the input's size)", default=None, least=0
    )
    dask_client_address: str | None = setting("the scheduler, for DaskRunner", default=None, metavar="URL")
    beam: BeamOptions = setting("Beam's other options, by name", default=())

    def __post_init__(self) -> None:
        if not self.is_dask and (for_dask := [word for word in self.options if word.startswith("--dask")]):
            raise InputError(f"{for_dask[0].split('=')[0]} needs --runner DaskRunner.")

    @property
    def options(self) -> tuple[str, ...]:
        """All that Beam is given."""
        return (*self.beam, *BeamOptions.hold({"dask_client_address": self.dask_client_address}))

    @property
    def is_local(self) -> bool:
        return self.runner.lower().removesuffix("runner") in ("direct", "fnapi")

    @property
    def is_dask(self) -> bool:
        return self.runner.lower().removesuffix("runner") == "dask"

    def needs_copy(self, source: str, work: str) -> bool:
        """Whether the workers may be unable to read `source`, though they can read `work`."""
        return not self.is_local and fs.is_remote(work) and not fs.is_remote(source)

    def workers_for(self, size: int, bytes_per_worker: int) -> int:
        """The local workers for `size` bytes of input."""
        cores = usable_cores()
        if self.direct_num_workers is not None:
            return self.direct_num_workers or cores
        return max(1, min(cores, size // bytes_per_worker))
