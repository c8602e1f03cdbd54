"""The model runs a bounded batch at a time, so that a small request never waits for all of a large one.

Requests queue in lanes by size, and the lanes take turns. All small requests that wait form one batch, so a lone one is
never held back. A larger request takes many turns. A lane works on one batch at a time, which bounds the memory
whatever waits.

Injecting a batch and reading its outputs take some milliseconds of Python, however small it is. So there are two
threads, and two lanes share the small requests: one batch is prepared while the encoder has the other.
"""

import asyncio
import contextlib
import itertools
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from operator import attrgetter

from kg.errors import CagbertError
from pipeline.api import text_columns
from training.inference.loaded import LoadedRun, Prediction

Answer = list[Prediction] | Exception
_LANE_RATIO = 8  # Of the largest requests in one lane to those in the lane before.
_TOKENS_OF_ANY_TEXT = 8
_THREADS = 2
_SECONDS_BETWEEN_PROBES = 1.0


class UnavailableError(CagbertError):
    """The request is fine, and may be sent again."""


@dataclass(eq=False)
class _Request:
    texts: list[tuple[str, ...]]
    top_k: int  # 0 keeps all scores.
    tokens: int
    answer: asyncio.Future[list[Prediction]]


@dataclass
class _Lane:
    queue: dict[_Request, None] = field(default_factory=dict)  # In order of arrival.
    batch: list[_Request] = field(default_factory=list)
    steps: Generator[None, None, list[Answer]] | None = None
    is_taken: bool = False  # By a thread.


class Batcher:
    def __init__(
        self, run: LoadedRun, batch_tokens: int, stuck_seconds: float, on_batch: Callable[[float], None]
    ) -> None:
        """`on_batch` is given each batch's seconds."""
        self._run, self._batch_tokens, self._stuck_seconds = run, batch_tokens, stuck_seconds
        self.unanswered: set[_Request] = set()  # Only the event loop touches this.
        self.batches, self._on_batch = 0, on_batch
        self._changed = threading.Condition()  # Guards the lanes' queues, and whose turn it is.
        self._lanes = {0: _Lane()}
        self._turns = deque([self._lanes[0], _Lane(self._lanes[0].queue)])
        self._steps_began: list[float] = [math.inf] * _THREADS
        self._failure: str | None = None
        self._closed: str | None = None
        self._threads = [
            threading.Thread(target=self._work, args=(number,), name="model", daemon=True) for number in range(_THREADS)
        ]

    def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        for thread in self._threads:
            thread.start()

    def problem(self) -> str | None:
        """Why no request can be answered now, if none can."""
        if (seconds := time.monotonic() - min(self._steps_began)) > self._stuck_seconds:
            return f"The model is stuck: one batch has taken {seconds:,.0f} seconds so far."
        return self._closed or self._failure

    def submit(self, texts: list[tuple[str, ...]], top_k: int | None) -> asyncio.Future[list[Prediction]]:
        """Cancelling the answer gives up the request's place, and stops the work on it."""
        if problem := self.problem():
            raise UnavailableError(problem)
        request = _Request(texts, top_k or 0, sum(map(self._about_tokens, texts)), self._loop.create_future())
        number = math.ceil(math.log(max(request.tokens / self._batch_tokens, 1), _LANE_RATIO))
        with self._changed:
            if (lane := self._lanes.get(number)) is None:
                self._turns.appendleft(lane := self._lanes.setdefault(number, _Lane()))
            lane.queue[request] = None
            self._changed.notify()

        def forget(_: object) -> None:
            self.unanswered.remove(request)
            with self._changed:
                lane.queue.pop(request, None)

        self.unanswered.add(request)
        request.answer.add_done_callback(forget)
        return request.answer

    def close(self, reason: str) -> None:
        """Refuse what waits, and all that comes."""
        with self._changed:
            self._closed = self._closed or reason
            self._changed.notify_all()
        _deliver(list(self.unanswered), [UnavailableError(reason) for _ in self.unanswered])

    def has_ended(self, within_seconds: float) -> bool:
        for thread in filter(threading.Thread.is_alive, self._threads):
            thread.join(within_seconds / _THREADS)
        return not any(thread.is_alive() for thread in self._threads)

    def _about_tokens(self, row: tuple[str, ...]) -> int:
        """Before the tokenizer has run: a Han character is three bytes, and an English token a little more."""
        tokens = sum(len(text.encode(errors="replace")) for text in row) // 3
        if not self._run.task.is_ner:  # The model reads only the beginning, and the rest costs just its injection.
            tokens = min(tokens, self._run.info.injection.max_length + tokens // 64)
        return tokens + _TOKENS_OF_ANY_TEXT

    def _work(self, number: int) -> None:
        try:
            while not self._closed:
                lane = self._next_lane()
                self._steps_began[number] = began = time.monotonic()
                if lane:
                    self._step(lane)
                    self._on_batch(time.monotonic() - began)
                    with self._changed:
                        lane.is_taken = False
                        self._changed.notify()
                elif self._failure:
                    self._probe()
                self._steps_began[number] = math.inf
        finally:
            self._steps_began[number] = math.inf
            self._call_in_loop(self.close, "The model's thread has died. Restart the server.")

    def _next_lane(self) -> _Lane | None:
        """The next that has work. If none has, it waits for a change, and gives None."""
        with self._changed:
            for _ in range(len(self._turns)):
                lane = self._turns[0]
                self._turns.rotate(-1)
                if lane.is_taken:
                    continue
                if all(request.answer.done() for request in lane.batch):  # Answered, or their clients have left.
                    self._begin_batch(lane)
                if lane.batch:
                    lane.is_taken, self.batches = True, self.batches + 1
                    return lane
            if not self._closed:
                self._changed.wait(_SECONDS_BETWEEN_PROBES if self._failure else None)
        return None

    def _begin_batch(self, lane: _Lane) -> None:
        totals = itertools.accumulate(request.tokens for request in lane.queue)
        fitting = sum(1 for _ in itertools.takewhile(lambda total: total <= self._batch_tokens, totals))
        # Beside a batch under way, a smaller one waits for more requests, or for that one's end. So the two even out.
        ahead = sum(len(other.batch) for other in self._turns if other.is_taken and other.queue is lane.queue)
        count = max(fitting, 1) if len(lane.queue) >= ahead else 0
        lane.batch = sorted(itertools.islice(lane.queue, count), key=attrgetter("top_k"))
        for request in lane.batch:
            del lane.queue[request]
        lane.steps = self._answers(lane.batch) if lane.batch else None

    def _step(self, lane: _Lane) -> None:
        assert lane.steps
        try:
            next(lane.steps)
        except StopIteration as finished:
            if any(isinstance(answer, Exception) for answer in finished.value):
                self._probe()
            self._call_in_loop(_deliver, lane.batch, finished.value)
            lane.batch, lane.steps = [], None

    def _answers(self, batch: list[_Request]) -> Generator[None, None, list[Answer]]:
        """If a batch fails, its requests are tried apart, so that one can't fail the others."""
        answers: list[Answer] = []
        try:
            texts = text_columns([row for request in batch for row in request.texts])
            inferred, start = (yield from self._run.infer_in_steps(texts, self._batch_tokens)), 0
            for top_k, alike in itertools.groupby(batch, attrgetter("top_k")):
                counts = [len(request.texts) for request in alike]
                predictions = iter(self._run.predictions(inferred.part(start, sum(counts)), top_k or None))
                answers += [list(itertools.islice(predictions, count)) for count in counts]
                start += sum(counts)
            return answers
        except Exception as error:
            if len(batch) == 1:
                return [error]
        for request in batch[len(answers) :]:
            yield
            answers += yield from self._answers([request])
        return answers

    def _call_in_loop(self, function: Callable[..., None], *arguments: object) -> None:
        with contextlib.suppress(RuntimeError):  # The server has stopped, and its loop is closed.
            self._loop.call_soon_threadsafe(function, *arguments)

    def _probe(self) -> None:
        """After a failure, tell a text that the model can't take from a model that can take none."""
        try:
            self._run.warm_up()
            self._failure = None
        except Exception as error:
            self._failure = f"The model fails on any text: {error}"


def _deliver(batch: list[_Request], answers: list[Answer]) -> None:
    for request, answer in zip(batch, answers, strict=True):
        if request.answer.done():  # Its client has left, or the server is stopping.
            continue
        if isinstance(answer, Exception):
            request.answer.set_exception(answer)
        else:
            request.answer.set_result(answer)
