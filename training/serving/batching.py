"""One thread runs the model. Whenever it is free it takes all that waits, so a lone request is never held back."""

import asyncio
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from pipeline.api import text_columns
from training.prediction.loaded import LoadedRun, Prediction

_TEXTS_IN_A_BATCH = 256


class Waiting(NamedTuple):
    texts: list[tuple[str, ...]]
    top_k: int | None
    answer: asyncio.Future[list[Prediction]]


class Batcher:
    def __init__(self, run: LoadedRun) -> None:
        self._run, self._queue, self._thread = run, deque[Waiting](), ThreadPoolExecutor(1)
        self.batches = 0

    def __len__(self) -> int:
        return len(self._queue)

    async def predict(self, texts: list[tuple[str, ...]], top_k: int | None) -> list[Prediction]:
        loop = asyncio.get_running_loop()
        self._queue.append(waiting := Waiting(texts, top_k, loop.create_future()))
        self._thread.submit(self._take, loop)
        return await waiting.answer

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _take(self, loop: asyncio.AbstractEventLoop) -> None:
        batch: list[Waiting] = []
        texts: list[tuple[str, ...]] = []
        while self._queue and len(texts) < _TEXTS_IN_A_BATCH:
            batch.append(self._queue.popleft())
            texts += batch[-1].texts
        if batch:
            self.batches += 1
            loop.call_soon_threadsafe(_deliver, batch, self._answers(batch))

    def _answers(self, batch: list[Waiting]) -> list[list[Prediction] | Exception]:
        """If a batch fails, its requests are tried apart, so that one can't fail the others."""
        try:
            inferred = self._run.infer(text_columns([text for waiting in batch for text in waiting.texts]))
            by_top = {top_k: self._run.predictions(inferred, top_k) for top_k in {waiting.top_k for waiting in batch}}
        except Exception as error:
            return [error] if len(batch) == 1 else [self._answers([waiting])[0] for waiting in batch]
        answers: list[list[Prediction] | Exception] = []
        start = 0
        for waiting in batch:
            answers.append(by_top[waiting.top_k][start : (start := start + len(waiting.texts))])
        return answers


def _deliver(batch: list[Waiting], answers: list[list[Prediction] | Exception]) -> None:
    for waiting, answer in zip(batch, answers, strict=True):
        if waiting.answer.done():  # Cancelled, as the server stops.
            continue
        if isinstance(answer, Exception):
            waiting.answer.set_exception(answer)
        else:
            waiting.answer.set_result(answer)
