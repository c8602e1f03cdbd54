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
from typing import Any

from kg.errors import CagbertError
from training.inference.serving.services import Service

_Answer = list[Any] | Exception
_LANE_RATIO = 8  # A lane takes requests up to this many times as large as the lane before it does.
_OVERHEAD_TOKENS = 8  # What any text costs, however short it is.
_THREADS = 2
_SECONDS_BETWEEN_PROBES = 1.0


class UnavailableError(CagbertError):
    """The request is fine, and may be sent again."""


@dataclass(eq=False)
class _Request:
    texts: list[tuple[str, ...]]
    top_k: int  # 0 is the default.
    tokens: int
    answer: asyncio.Future[list[Any]]


@dataclass
class _Lane:
    """Requests of about one size: those that wait, and the `batch` under way with its remaining `steps`."""

    queue: dict[_Request, None] = field(default_factory=dict)  # In order of arrival.
    batch: list[_Request] = field(default_factory=list)
    steps: Generator[None, None, list[_Answer]] | None = None
    is_taken: bool = False  # Whether a thread is working on it.


class Batcher:
    """Takes requests on the event loop, and answers them from its own threads. `on_batch` gets each batch's seconds."""

    def __init__(
        self, service: Service, batch_tokens: int, stuck_seconds: float, on_batch: Callable[[float], None]
    ) -> None:
        self.service = service  # When it is replaced, a batch under way finishes with the earlier one.
        self._batch_tokens = batch_tokens
        self._stuck_seconds = stuck_seconds
        self._on_batch = on_batch
        self.unanswered: set[_Request] = set()  # Only the event loop touches this.
        self.batches = 0
        self._changed = threading.Condition()  # Guards the lanes' queues, and whose turn it is.
        small = _Lane()
        self._lanes = {0: small}
        self._turns = deque([small, _Lane(small.queue)])
        self._steps_began: list[float] = [math.inf] * _THREADS  # For each thread; infinite while it is idle.
        self._failure: str | None = None  # Why the model fails on any text, while it does.
        self._closed: str | None = None  # Why it takes no more requests.
        self._threads = [
            threading.Thread(target=self._work, args=(number,), name="model", daemon=True) for number in range(_THREADS)
        ]

    def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        for thread in self._threads:
            thread.start()

    def problem(self) -> str | None:
        """Why no request can be answered now, if none can."""
        seconds = time.monotonic() - min(self._steps_began)
        if seconds > self._stuck_seconds:
            return f"The model is stuck: one batch has taken {seconds:,.0f} seconds so far."
        return self._closed or self._failure

    def submit(self, texts: list[tuple[str, ...]], top_k: int | None) -> asyncio.Future[list[Any]]:
        """Queue a request. Cancelling its answer gives up its place, and stops the work on it."""
        problem = self.problem()
        if problem:
            raise UnavailableError(problem)
        tokens = sum(map(self._estimated_tokens, texts))
        request = _Request(texts, top_k or 0, tokens, self._loop.create_future())
        with self._changed:
            lane = self._lane_for(tokens)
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
        waiting = list(self.unanswered)
        _deliver(waiting, [UnavailableError(reason) for _ in waiting])

    def has_ended(self, within_seconds: float) -> bool:
        for thread in self._threads:
            if thread.is_alive():
                thread.join(within_seconds / _THREADS)
        return not any(thread.is_alive() for thread in self._threads)

    def _estimated_tokens(self, row: tuple[str, ...]) -> int:
        """A row's cost, from its size: a Han character is three bytes, and an English token a little more."""
        tokens = sum(len(text.encode(errors="replace")) for text in row) // 3
        return self.service.cost(tokens) + _OVERHEAD_TOKENS

    def _lane_for(self, tokens: int) -> _Lane:
        """The lane for a request of this size. A new lane gets the next turn."""
        batches = max(tokens / self._batch_tokens, 1)
        number = math.ceil(math.log(batches, _LANE_RATIO))
        if number not in self._lanes:
            self._lanes[number] = _Lane()
            self._turns.appendleft(self._lanes[number])
        return self._lanes[number]

    def _work(self, number: int) -> None:
        try:
            while not self._closed:
                lane = self._next_lane()
                began = time.monotonic()
                self._steps_began[number] = began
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
        """Take the next lane that has work. If none has, wait for a change, and give None."""
        with self._changed:
            for _ in range(len(self._turns)):
                lane = self._turns[0]
                self._turns.rotate(-1)
                if lane.is_taken:
                    continue
                if all(request.answer.done() for request in lane.batch):  # Answered, or their clients have left.
                    self._begin_batch(lane)
                if lane.batch:
                    lane.is_taken = True
                    self.batches += 1
                    return lane
            if not self._closed:
                timeout = _SECONDS_BETWEEN_PROBES if self._failure else None
                self._changed.wait(timeout)
        return None

    def _begin_batch(self, lane: _Lane) -> None:
        """Move as many requests from the lane's queue into its batch as fit, and at least one."""
        lane.batch = []
        lane.steps = None
        # Beside a batch under way, a smaller one waits for more requests, or for that one's end. So the two even out.
        under_way = sum(len(other.batch) for other in self._turns if other.is_taken and other.queue is lane.queue)
        if not lane.queue or len(lane.queue) < under_way:
            return
        tokens = 0
        for request in lane.queue:
            tokens += request.tokens
            if lane.batch and tokens > self._batch_tokens:
                break
            lane.batch.append(request)
        for request in lane.batch:
            del lane.queue[request]
        lane.batch.sort(key=attrgetter("top_k"))
        lane.steps = self._answers(lane.batch)

    def _step(self, lane: _Lane) -> None:
        assert lane.steps
        try:
            next(lane.steps)
        except StopIteration as finished:
            if any(isinstance(answer, Exception) for answer in finished.value):
                self._probe()
            self._call_in_loop(_deliver, lane.batch, finished.value)
            lane.batch = []
            lane.steps = None

    def _answers(self, batch: list[_Request]) -> Generator[None, None, list[_Answer]]:
        """Answer a batch in steps. If it fails, its requests are tried apart, so that one can't fail the others."""
        try:
            rows = [row for request in batch for row in request.texts]
            top_ks = [request.top_k for request in batch for _ in request.texts]
            of_rows = iter((yield from self.service.answer(rows, top_ks, self._batch_tokens)))
            return [list(itertools.islice(of_rows, len(request.texts))) for request in batch]
        except Exception as error:
            if len(batch) == 1:
                return [error]
        answers: list[_Answer] = []
        for request in batch:
            yield
            answers += yield from self._answers([request])
        return answers

    def _call_in_loop(self, function: Callable[..., None], *arguments: object) -> None:
        with contextlib.suppress(RuntimeError):  # The server has stopped, and its loop is closed.
            self._loop.call_soon_threadsafe(function, *arguments)

    def _probe(self) -> None:
        """After a failure, tell a text that the model can't take from a model that can take none."""
        try:
            self.service.warm_up()
            self._failure = None
        except Exception as error:
            self._failure = f"The model fails on any text: {error}"


def _deliver(batch: list[_Request], answers: list[_Answer]) -> None:
    for request, answer in zip(batch, answers, strict=True):
        if request.answer.done():  # Its client has left, or the server is stopping.
            continue
        if isinstance(answer, Exception):
            request.answer.set_exception(answer)
        else:
            request.answer.set_result(answer)
