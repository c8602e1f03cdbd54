"""An unmodified encoder under a head, reading packed batches.

Heads: from the states of each sequence's text tokens to logits.

Running a torch model over examples.
"""

import copy
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from kg.errors import InputError
from kg.ragged import Array
from pipeline.support import console
from training.data.examples import Examples
from training.data.packing import group_by_length, pack, ungroup
from training.data.views import VIEWS, View
from training.model import votes
from training.model.devices import Machine, Tensors, prefetch, within_cpu_quota
from training.model.encoders import configure, first_position, load_encoder, load_with_head
from training.model.families import family_of
from training.runs import GRU_HEAD, VIEW_TABLES, WEIGHTS, RunInfo
from training.settings import TrainingSettings
from training.tasks.classification import Task


def start_anew(layer: nn.Linear) -> None:
    nn.init.normal_(layer.weight, std=0.02)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)


class LinearHead(nn.Module):
    """On the pooled `[CLS]` state, or on every token's. Its parameters are named as transformers names them."""

    def __init__(self, width: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.classifier = nn.Linear(width, outputs)
        start_anew(self.classifier)

    def forward(self, states: Tensor) -> Tensor:
        return self.classifier(self.dropout(states))


class FamilyHead(nn.Module):
    """Whatever transformers puts on a family's encoder: its `model` for the task, with the encoder taken out."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        delattr(model, model.base_model_prefix)
        self.model = model

    def forward(self, output: Any, mask: Tensor) -> Tensor:
        """`output` is the encoder's, and `mask` tells its tokens from padding."""
        floats = {name: value.float() for name, value in output.items() if isinstance(value, Tensor)}
        model = copy.copy(self.model)  # Threads may share the head.
        setattr(model, model.base_model_prefix, lambda *_, **__: type(output)(**floats))
        return type(model).forward(model, inputs_embeds=floats["last_hidden_state"], attention_mask=mask).logits


class BiGruHead(nn.Module):
    """The final states of a forward and a backward GRU, joined.

    Two one-way GRUs, with each row reversed within its own length, equal a packed bidirectional one. Unlike packing,
    that needs no lengths on the host and exports to ONNX.
    """

    def __init__(self, width: int, size: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self.forward_gru = nn.GRU(width, size, batch_first=True)
        self.backward_gru = nn.GRU(width, size, batch_first=True)
        self.dropout = nn.Dropout(dropout)
        self.classifier = nn.Linear(2 * size, outputs)

    def forward(self, states: Tensor, lengths: Tensor) -> Tensor:
        """`states` is `[row, token, width]`; what lies beyond a row's length has no effect."""
        rows = torch.arange(states.shape[0], device=states.device)
        backwards = (lengths[:, None] - 1 - torch.arange(states.shape[1], device=states.device)).clamp(min=0)
        forward = self.forward_gru(states)[0][rows, lengths - 1]
        backward = self.backward_gru(states[rows[:, None], backwards])[0][rows, lengths - 1]
        return self.classifier(self.dropout(torch.cat([forward, backward], dim=-1)))


class Classifier(nn.Module):
    def __init__(
        self, encoder: Any, task: Task, settings: TrainingSettings, view: View, head: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.encoder, self.task, self.view, config = encoder, task, view, encoder.config
        self.family, self._first_position = family_of(config), first_position(encoder)
        self._has_types = getattr(config, "type_vocab_size", 0) > 1
        check_settings(config, task, settings)
        outputs, dropout = len(task.output_names), self.family.head_dropout(config)
        self.head: nn.Module = head or (
            BiGruHead(config.hidden_size, settings.gru_size, outputs, dropout)
            if settings.head == "bigru"
            else LinearHead(config.hidden_size, outputs, dropout)
        )
        encoder.get_input_embeddings().requires_grad_(not settings.freeze_embeddings)
        shapes = self.view.tables(encoder.get_input_embeddings().embedding_dim)
        self.tables = nn.ParameterDict({name: torch.zeros(shape) for name, shape in shapes.items()})
        if task.is_ner and view.voters:
            self.tables["votes"] = nn.Parameter(torch.zeros(shapes[view.voters][0], outputs), requires_grad=False)

    def forward(self, inputs: Tensors, as_logits: bool = False) -> Tensor:
        """Logits for each sequence of a batch from `pack`, or for each of its text tokens.

        A regression's are deviations from the mean score. Unless they are wanted `as_logits`, they become scores, in
        64 bits: 32 can't tell 1,700,000,000 from 1,700,000,050.
        """
        logits = self._logits(inputs)
        if as_logits or not self.task.scale:
            return logits
        # Not plain numbers, which the ONNX exporter would round to 32 bits, or drop where they are nearly 0 or 1.
        mean, deviation = (torch.tensor([part], dtype=torch.float64, device=logits.device) for part in self.task.scale)
        return mean + deviation * logits.double()

    def _logits(self, inputs: Tensors) -> Tensor:
        given, slots = self.encoder_inputs(inputs), inputs["text_slots"]
        reads_first = self.family.packs and not self.task.is_ner and not isinstance(self.head, BiGruHead)
        output: Any = self.family.first(self.encoder, given, slots[:, 0]) if reads_first else self.encoder(**given)
        # In 16 bits, the logits of different rows would tie. This is a small part of the work.
        with torch.autocast(slots.device.type, enabled=False):
            if reads_first:
                pooled = self.family.pool(self.encoder, output.float())
                return self.head(pooled) if self.family.has_linear_head else self.head(pooled, slots[:, :1] >= 0)
            if isinstance(self.head, FamilyHead):
                logits = self.head(output, (inputs["sequence"] > 0).long())
                return self._by_token(logits.flatten(0, 1), inputs) if self.task.is_ner else logits
            states = output.last_hidden_state.flatten(0, 1).float()
            if self.task.is_ner:
                return self._by_token(self.head(states), inputs)
            return self.head(states[slots], inputs["text_length"])

    def encoder_inputs(self, inputs: Tensors) -> Tensors:
        ids, sequence = inputs["input_ids"], inputs["sequence"]
        given = {"token_type_ids": inputs["token_type_ids"]} if self._has_types else {}
        if self.family.packs:
            visible, kind = self.view.narrow(sequence[:, :, None] == sequence[:, None, :], inputs), sequence.device.type
            dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else self.encoder.dtype
            # The encoder adds the mask to the scores, so one of 0 and 1 would be silently wrong.
            given["attention_mask"] = torch.where(visible, 0.0, torch.finfo(dtype).min).to(dtype)[:, None]
            given["position_ids"] = inputs["position_ids"] + self._first_position
        else:
            given["attention_mask"] = (sequence > 0).long()
            ids = torch.where(sequence > 0, ids, self.encoder.config.pad_token_id or 0)
        return {
            **given,
            "inputs_embeds": self.view.embed(self.encoder.get_input_embeddings()(ids), self.tables, inputs),
        }

    def shared_weights(self) -> Tensors:
        """All but the view's tables, whose shapes depend on the train rows."""
        return {name: tensor for name, tensor in self.state_dict().items() if not name.startswith("tables.")}

    def head_weights(self) -> Tensors:
        """By transformers' names. It knows of no scale, so a task's is worked into the last layer, kept in 64 bits."""
        weights = self._named_head.state_dict()
        if self.task.scale:
            mean, deviation = self.task.scale
            weight, bias = self._last_layer_keys()
            weights[weight] = weights[weight].cpu().double() * deviation
            weights[bias] = weights[bias].cpu().double() * deviation + mean
        return weights

    def load_head(self, tensor_of: Callable[[str], Tensor]) -> None:
        weights = {key: tensor_of(key) for key in self._named_head.state_dict()}
        if self.task.scale:
            mean, deviation = self.task.scale
            weight, bias = self._last_layer_keys()
            weights[weight] = weights[weight].double() / deviation
            weights[bias] = (weights[bias].double() - mean) / deviation
        self._named_head.load_state_dict(weights)

    def _last_layer_keys(self) -> tuple[str, str]:
        last = _last_layer(self.head)
        name = next(name for name, module in self._named_head.named_modules() if module is last)
        return f"{name}.weight", f"{name}.bias"

    @property
    def _named_head(self) -> nn.Module:
        return self.head.model if isinstance(self.head, FamilyHead) else self.head

    def _by_token(self, logits: Tensor, inputs: Tensors) -> Tensor:
        if self.view.voters:
            logits = votes.forward(self.tables["votes"], inputs[self.view.voters].flatten(0, 1), logits)
        return logits[inputs["text_slots"]]


def _last_layer(head: nn.Module) -> nn.Linear:
    return [module for module in head.modules() if isinstance(module, nn.Linear)][-1]


def check_settings(config: Any, task: Task, settings: TrainingSettings) -> None:
    if settings.head == "bigru" and task.is_ner:
        raise InputError("--head bigru gives one answer for a whole text, so it can't tag tokens.\nUse --head linear.")
    if reason := why_inexpressible(settings.knowledge, config):
        raise InputError(f"{reason}.\nUse append or marks, or an encoder such as BERT or RoBERTa.")


def why_inexpressible(view: str, config: Any) -> str | None:
    family = family_of(config)
    if VIEWS[view].is_tree and not family.packs:
        return f"The {view} view can't be used with a {config.model_type} model: {family.why_no_tree}"
    return None


def build_model(name: str, task: Task, settings: TrainingSettings, view: View) -> Classifier:
    """The pretrained encoder `name` under a new head."""
    config = configure(name, settings)
    check_settings(config, task, settings)
    _name_outputs(config, task)
    if settings.head == "bigru" or family_of(config).has_linear_head:
        return Classifier(load_encoder(name, config, is_pooled(task, settings)), task, settings, view)
    whole = load_with_head(name, config, task.is_ner)
    model = Classifier(whole.base_model, task, settings, view, FamilyHead(whole))
    start_anew(_last_layer(model.head))  # A fine-tuned model's own is for other labels.
    return model


def is_pooled(task: Task, settings: TrainingSettings) -> bool:
    """Whether the head reads the encoder's pooler."""
    return settings.head == "linear" and not task.is_ner


def save_model(model: Classifier, folder: Path) -> None:
    """Write the files that transformers' own classes load.

    A Bi-GRU head goes into a file apart, under a plain encoder's config: transformers would put a random linear head in
    its place without a word.
    """
    config = copy.deepcopy(model.encoder.config)
    family = type(model.encoder).__name__.removesuffix("Model")
    weights, prefix = model.encoder.state_dict(), model.encoder.base_model_prefix
    if isinstance(model.head, BiGruHead):
        config.architectures = [f"{family}Model"]
        save_tensors(model.head_weights(), folder / GRU_HEAD)
    else:
        config.architectures = [f"{family}For{'Token' if model.task.is_ner else 'Sequence'}Classification"]
        weights = {f"{prefix}.{key}": value for key, value in weights.items()} | model.head_weights()
    if model.tables:
        save_tensors(model.tables.state_dict(), folder / VIEW_TABLES)
    _name_outputs(config, model.task)
    config.save_pretrained(folder)
    save_tensors(weights, folder / WEIGHTS)


def _name_outputs(config: Any, task: Task) -> None:
    config.id2label = dict(enumerate(task.output_names))
    config.label2id = {label: number for number, label in config.id2label.items()}
    config.problem_type = task.problem_type


def load_model(folder: Path, info: RunInfo) -> Classifier:
    model = build_model(str(folder), info.to_task(), info.training, info.view)
    with safetensors.safe_open(folder / (GRU_HEAD if info.training.head == "bigru" else WEIGHTS), "pt") as file:
        model.load_head(file.get_tensor)
    if model.tables:
        model.tables.load_state_dict(safetensors.torch.load_file(folder / VIEW_TABLES))
    return model.eval()


def save_tensors(tensors: dict[str, Tensor], path: Path) -> None:
    # Copies, since cuDNN keeps a GRU's weights in one buffer and safetensors refuses shared memory.
    copies = {key: value.detach().to("cpu", copy=value.is_cuda).contiguous() for key, value in tensors.items()}
    # safetensors leaves a file that only its owner can read, so it is given the mode that any new file gets.
    path.touch()
    usual_mode = path.stat().st_mode
    try:
        safetensors.torch.save_file(copies, path, {"format": "pt"})
    except safetensors.SafetensorError as error:
        raise OSError(f"Can't write {path}: {error}") from error
    path.chmod(usual_mode)


_TOKENS_ON_CPU, _TOKENS_ON_GPU = 2_048, 16_384


@within_cpu_quota()
def infer(model: Classifier, examples: Examples, machine: Machine, label: str | None = None) -> list[Array]:
    """Each row's logits, or a regression's score, in order. Processes share the work, and all get the whole result."""
    groups = group_by_length(examples, _TOKENS_ON_GPU if machine.is_cuda else _TOKENS_ON_CPU)
    groups = groups[machine.rank :: machine.processes]

    def prepare(indices: Array) -> Tensors:
        return machine.stage(pack(examples.take(indices)[0], machine.width_multiple, model.family.packs))

    # One block for all results. Small ones, kept among each batch's large tensors, would fragment the heap.
    places = examples.text_lengths if model.task.is_ner else np.ones(len(examples), np.int64)
    padded = sum(len(group) * int(places[group].max(initial=0)) for group in groups)
    room = machine.stage({"logits": np.empty(padded * len(model.task.output_names), np.float32)})["logits"]
    model.eval()
    results = []
    shown = bool(label) and machine.is_main
    with torch.no_grad(), machine.autocast(), console.progress(label or "", len(groups), "batch", shown=shown) as bar:
        for inputs in prefetch(prepare, groups):
            logits = model(machine.send(inputs), as_logits=True)
            kept, room = room[: logits.numel()].view(logits.shape), room[logits.numel() :]
            results.append(kept.copy_(logits, non_blocking=machine.is_cuda))
            bar.update()
    machine.clock()  # Waits for the copies.
    outputs = [logits.numpy() for logits in results]
    if scale := model.task.scale:  # On the host, since not every GPU has 64-bit floats.
        outputs = [scale[0] + scale[1] * logits.astype(np.float64) for logits in outputs]
    done = machine.gather(list(zip(groups, outputs, strict=True)))
    return ungroup(examples, chain.from_iterable(done))
