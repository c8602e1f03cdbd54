"""Bringing a folder up to date, be it a store or shards. If that fails or is killed, what was there stays whole."""

from typing import Generic, TypeVar

from kg.errors import ChangedInputError, InputError
from pipeline.settings import Runner
from pipeline.storage import folders

Record = TypeVar("Record")


class Build(Generic[Record]):
    """A `Record` describes the folder's content, and is the last thing written."""

    is_costly = False  # Whether its finished units are kept even when an input is refused.

    def __init__(self, folder: str, runner: Runner) -> None:
        self.folder, self.work, self.runner = folder, folders.work_folder(folder), runner

    def up_to_date(self) -> Record:
        with folders.lock(self.folder) as check_lock:
            if (record := self.inspect()) is None:
                try:
                    record = self.run()
                except InputError as error:
                    if not (self.is_costly or isinstance(error, ChangedInputError)):
                        self.tidy()  # Running again would fail again, so there is nothing to keep for resuming.
                    raise
                check_lock()
                self.commit(record)
            self.tidy()
        return record

    def inspect(self) -> Record | None:
        """None if there is work to do. A job that this one waited for may have done it."""
        raise NotImplementedError

    def run(self) -> Record:
        """Write all that is new, where no reader sees it yet."""
        raise NotImplementedError

    def commit(self, record: Record) -> None:
        raise NotImplementedError

    def tidy(self) -> None:
        """Remove whatever the folder's record doesn't list."""
        raise NotImplementedError
