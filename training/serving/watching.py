"""Looking at the store on disk, while the server answers from its own copy."""

import asyncio

from kg.support import cli, console
from pipeline.storage import store_folder
from training.prediction.loaded import LoadedRun


class StoreWatcher:
    """A store that is being replaced, or that can't be used, leaves the one in use in place, and sets `warning`."""

    def __init__(self, run: LoadedRun) -> None:
        self._run, self._checked = run, object()
        self.warning: str | None = None

    async def watch(self, seconds: float) -> None:
        while self._run.store is not None:
            await asyncio.sleep(seconds)
            try:
                await asyncio.to_thread(self._look, self._run.store)
                self.warning = None
            except Exception as error:
                warning = f"The earlier graph is still served. {cli.message_of(error)}"
                if warning != self.warning:
                    console.warn(warning)
                self.warning = warning

    def _look(self, store: str) -> None:
        """Files that were written over in place keep their store's fingerprint, so only their hashes can tell."""
        stamps = store_folder.stamps(store)
        if self._run.refresh():
            console.note(f"Serving the rebuilt store {store}")
        elif stamps != self._checked:
            store_folder.read_checked(store)
        self._checked = stamps
