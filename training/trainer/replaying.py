"""Recording a model's passes on a CUDA card once for each shape of batch, and then replaying them.

A batch of short texts keeps a card busy for less time than Python takes to start its thousand or so operations. A
recording, which CUDA calls a graph, starts them all with one call.
"""

import contextlib
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn.functional import pad

from training.model.devices import Tensors

_Forward = Callable[[Tensors], Tensor]

WIDTH_MULTIPLE = 32  # Lanes whose width is a multiple of this come in few shapes.
# Recordings keep memory apart from that of plain passes, so they are made only while this many peaks' worth is free.
_LEAST_FREE_PEAKS = 2


class Replayer:
    """Stands in for `forward`, which gives a packed batch's logits and never waits for the card.

    Recordings share their memory, so each call's backward pass must come before the next call. They add to the
    gradients where those lie, so gradients must be zeroed, and never dropped.
    """

    def __init__(self, forward: _Forward) -> None:
        self._forward = forward
        self._recordings: dict[tuple[int, ...], _Recording] = {}
        self._pool = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream()
        self._has_run = False

    def __call__(self, inputs: Tensors) -> Tensor:
        lanes, width = inputs["sequence"].shape
        sequences, longest_text = inputs["text_slots"].shape
        shape = (lanes, width, sequences)
        if shape not in self._recordings and not self._can_record():
            self._has_run = True
            return self._forward(inputs)

        # So that the longest text is no part of the shape, every text gets as many slots as a lane has.
        inputs = inputs | {"text_slots": pad(inputs["text_slots"], (0, width - longest_text))}
        if shape not in self._recordings:
            self._recordings[shape] = _Recording(self._forward, inputs, self._recording)
        logits = self._recordings[shape].replay(inputs)
        is_by_token = logits.ndim == 3
        return logits[:, :longest_text] if is_by_token else logits

    def _can_record(self) -> bool:
        """A plain pass comes first. It makes the gradients, and shows how much memory a pass takes."""
        free, _ = torch.cuda.mem_get_info()
        return self._has_run and free > _LEAST_FREE_PEAKS * torch.cuda.max_memory_allocated()

    @contextlib.contextmanager
    def _recording(self) -> Iterator[torch.cuda.CUDAGraph]:
        """As `torch.cuda.graph`, which would wait for the card and empty its cache each time."""
        graph = torch.cuda.CUDAGraph()
        usual_stream = torch.cuda.current_stream()
        self._stream.wait_stream(usual_stream)
        with torch.cuda.stream(self._stream):
            graph.capture_begin(self._pool, capture_error_mode="thread_local")  # Another thread prepares batches.
            try:
                yield graph
            finally:
                graph.capture_end()
        usual_stream.wait_stream(self._stream)


class _Recording:
    """The forward and the backward pass for one shape, and the tensors that they read and write."""

    def __init__(
        self,
        forward: _Forward,
        inputs: Tensors,
        recording: Callable[[], contextlib.AbstractContextManager[torch.cuda.CUDAGraph]],
    ) -> None:
        self._inputs = {name: tensor.clone() for name, tensor in inputs.items()}
        with recording() as self._forward:
            logits = forward(self._inputs)
        self._logits = logits.detach()
        self._gradient = torch.empty_like(logits)
        with recording() as self._backward:
            logits.backward(self._gradient)

    def replay(self, inputs: Tensors) -> Tensor:
        """The logits. When a gradient reaches them, the backward pass is replayed too."""
        for name, tensor in inputs.items():
            self._inputs[name].copy_(tensor)
        self._forward.replay()
        logits = self._logits.clone().requires_grad_()
        logits.register_hook(self._replay_backward)
        return logits

    def _replay_backward(self, gradient: Tensor) -> None:
        self._gradient.copy_(gradient)
        self._backward.replay()
