"""The model, an unmodified encoder under a head: building it, saving and loading it, and running it over examples."""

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
from training.graph_model import token_votes
from training.model.devices import Machine, Tensors, prefetch, within_cpu_quota
from training.model.encoders import configure, first_position, load_encoder, load_with_head
from training.model.families import family_of
from training.runs import GRU_HEAD, VIEW_TABLES, WEIGHTS, RunInfo
from training.settings import TrainingSettings
from training.tasks.classification import Task

# About how many tokens a batch of inference has. On a CPU, a larger one outgrows the cache.
_TOKENS_ON_CPU = 1_024
_TOKENS_ON_GPU = 16_384


class LinearHead(nn.Module):
    """One layer on the pooled `[CLS]` state, or on every token's. Its parameters have transformers' names."""

    def __init__(self, width: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.classifier = nn.Linear(width, outputs)
        _initialise(self.classifier)

    def forward(self, states: Tensor) -> Tensor:
        return self.classifier(self.dropout(states))


class FamilyHead(nn.Module):
    """Whatever transformers puts on a family's encoder: its `model` for the task, with the encoder taken out."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        delattr(model, model.base_model_prefix)
        self.model = model

    def forward(self, output: Any, mask: Tensor) -> Tensor:
        """The logits for the encoder's `output`. `mask` tells its tokens from padding."""
        floats = {name: value.float() for name, value in output.items() if isinstance(value, Tensor)}
        # In the encoder's place goes a function that returns its output. It goes on a copy, as threads share the head.
        model = copy.copy(self.model)
        setattr(model, model.base_model_prefix, lambda *_, **__: type(output)(**floats))
        return type(model).forward(model, inputs_embeds=floats["last_hidden_state"], attention_mask=mask).logits


class BiGruHead(nn.Module):
    """One layer on the final states of a forward and a backward GRU, joined.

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
        """The logits for `states`, which is `[row, token, width]`. What lies beyond a row's length has no effect."""
        rows = torch.arange(states.shape[0], device=states.device)
        tokens = torch.arange(states.shape[1], device=states.device)
        reversed_tokens = (lengths[:, None] - 1 - tokens).clamp(min=0)
        forward = self.forward_gru(states)[0][rows, lengths - 1]
        reversed_states = states[rows[:, None], reversed_tokens]
        backward = self.backward_gru(reversed_states)[0][rows, lengths - 1]
        return self.classifier(self.dropout(torch.cat([forward, backward], dim=-1)))


def _new_head(config: Any, outputs: int, settings: TrainingSettings) -> nn.Module:
    dropout = family_of(config).head_dropout(config)
    if settings.head == "bigru":
        return BiGruHead(config.hidden_size, settings.gru_size, outputs, dropout)
    return LinearHead(config.hidden_size, outputs, dropout)


def _initialise(layer: nn.Linear) -> None:
    nn.init.normal_(layer.weight, std=0.02)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)


def _last_layer(head: nn.Module) -> nn.Linear:
    return [module for module in head.modules() if isinstance(module, nn.Linear)][-1]


class Classifier(nn.Module):
    """An encoder, a head and the view's own `tables`, reading packed batches. By default the head is a new one."""

    def __init__(
        self, encoder: Any, task: Task, settings: TrainingSettings, view: View, head: nn.Module | None = None
    ) -> None:
        super().__init__()
        config = encoder.config
        _check_settings(config, task, settings)
        self.encoder = encoder
        self.task = task
        self.view = view
        self.family = family_of(config)
        self._first_position = first_position(encoder)
        self._has_types = getattr(config, "type_vocab_size", 0) > 1

        outputs = len(task.output_names)
        self.head: nn.Module = head or _new_head(config, outputs, settings)
        embeddings = encoder.get_input_embeddings()
        embeddings.requires_grad_(not settings.freeze_embeddings)
        shapes = view.tables(embeddings.embedding_dim)
        self.tables = nn.ParameterDict({name: torch.zeros(shape) for name, shape in shapes.items()})
        if task.is_ner and view.voters:
            lines = shapes[view.voters][0]
            self.tables["votes"] = nn.Parameter(torch.zeros(lines, outputs), requires_grad=False)

    def forward(self, inputs: Tensors, as_logits: bool = False) -> Tensor:
        """Logits for each sequence of a batch from `pack`, or for each of its text tokens.

        A regression's are deviations from the mean score. Unless they are wanted `as_logits`, they become scores, in
        64 bits: 32 can't tell 1,700,000,000 from 1,700,000,050.
        """
        logits = self._logits(inputs)
        if as_logits or not self.task.scale:
            return logits
        # They are tensors, since the ONNX exporter rounds plain numbers to 32 bits, and drops those near 0 or 1.
        mean, deviation = (torch.tensor([part], dtype=torch.float64, device=logits.device) for part in self.task.scale)
        return mean + deviation * logits.double()

    def encoder_inputs(self, inputs: Tensors) -> Tensors:
        """The encoder's keywords for a batch from `pack`."""
        ids = inputs["input_ids"]
        sequence = inputs["sequence"]
        keywords = {}
        if self._has_types:
            keywords["token_type_ids"] = inputs["token_type_ids"]
        if self.family.packs:
            keywords["attention_mask"] = self._packed_mask(inputs)
            keywords["position_ids"] = inputs["position_ids"] + self._first_position
        else:
            keywords["attention_mask"] = (sequence > 0).long()
            ids = torch.where(sequence > 0, ids, self.encoder.config.pad_token_id or 0)
        words = self.encoder.get_input_embeddings()(ids)
        keywords["inputs_embeds"] = self.view.embed(words, self.tables, inputs)
        return keywords

    def _packed_mask(self, inputs: Tensors) -> Tensor:
        """Which slots see which. The encoder adds the mask to its scores, so one of 0 and 1 would be silently wrong."""
        sequence = inputs["sequence"]
        same_sequence = sequence[:, :, None] == sequence[:, None, :]
        visible = self.view.narrow(same_sequence, inputs)
        dtype = self.encoder.dtype
        if torch.is_autocast_enabled(sequence.device.type):
            dtype = torch.get_autocast_dtype(sequence.device.type)
        return torch.where(visible, 0.0, torch.finfo(dtype).min).to(dtype)[:, None]

    def _logits(self, inputs: Tensors) -> Tensor:
        keywords = self.encoder_inputs(inputs)
        slots = inputs["text_slots"]
        reads_only_first = self.family.packs and not self.task.is_ner and not isinstance(self.head, BiGruHead)
        # The head works in 32 bits, since in 16 the logits of different rows would tie. It is a small part of the work.
        if reads_only_first:
            first_states = self.family.first(self.encoder, keywords, slots[:, 0])
            with torch.autocast(slots.device.type, enabled=False):
                return self._head_on_first(first_states, slots)
        output = self.encoder(**keywords)
        with torch.autocast(slots.device.type, enabled=False):
            return self._head_on_all(output, inputs)

    def _head_on_first(self, first_states: Tensor, slots: Tensor) -> Tensor:
        pooled = self.family.pool(self.encoder, first_states.float())
        if self.family.has_linear_head:
            return self.head(pooled)
        no_padding = slots[:, :1] >= 0
        return self.head(pooled, no_padding)

    def _head_on_all(self, output: Any, inputs: Tensors) -> Tensor:
        if isinstance(self.head, FamilyHead):
            logits = self.head(output, (inputs["sequence"] > 0).long())
            if self.task.is_ner:
                return self._by_text_token(logits.flatten(0, 1), inputs)
            return logits
        states = output.last_hidden_state.flatten(0, 1).float()
        if self.task.is_ner:
            return self._by_text_token(self.head(states), inputs)
        return self.head(states[inputs["text_slots"]], inputs["text_length"])

    def _by_text_token(self, logits: Tensor, inputs: Tensors) -> Tensor:
        """A tagger's `[sequence, token, tag]`, with any votes added, from its logits for every slot."""
        if self.view.voters:
            logits = token_votes.with_votes(self.tables["votes"], inputs[self.view.voters].flatten(0, 1), logits)
        return logits[inputs["text_slots"]]

    def shared_weights(self) -> Tensors:
        """All weights but the view's tables, whose shapes depend on the train rows."""
        return {name: tensor for name, tensor in self.state_dict().items() if not name.startswith("tables.")}

    def head_weights(self) -> Tensors:
        """The head's weights, by transformers' names.

        transformers knows of no scale, so a task's is worked into the last layer, which is then kept in 64 bits.
        """
        weights = self._named_head.state_dict()
        if self.task.scale:
            mean, deviation = self.task.scale
            weight, bias = self._last_layer_keys()
            weights[weight] = weights[weight].cpu().double() * deviation
            weights[bias] = weights[bias].cpu().double() * deviation + mean
        return weights

    def load_head(self, tensor_of: Callable[[str], Tensor]) -> None:
        """Take back the weights that `head_weights` gave."""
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
        """The module whose parameters have the names that the head is saved under."""
        if isinstance(self.head, FamilyHead):
            return self.head.model
        return self.head


def build_model(name: str, task: Task, settings: TrainingSettings, view: View) -> Classifier:
    """The pretrained encoder `name` under a new head."""
    config = configure(name, settings)
    _check_settings(config, task, settings)
    _name_outputs(config, task)
    if settings.head == "bigru" or family_of(config).has_linear_head:
        encoder = load_encoder(name, config, is_pooled(task, settings))
        return Classifier(encoder, task, settings, view)
    with_head = load_with_head(name, config, task.is_ner)
    encoder = with_head.base_model  # This comes first, since `FamilyHead` takes the encoder out.
    model = Classifier(encoder, task, settings, view, FamilyHead(with_head))
    _initialise(_last_layer(model.head))  # A fine-tuned model's own last layer is for other labels.
    return model


def is_pooled(task: Task, settings: TrainingSettings) -> bool:
    """Whether the head reads the encoder's pooler."""
    return settings.head == "linear" and not task.is_ner


def why_inexpressible(view: str, config: Any) -> str | None:
    """Why an encoder with this config can't be shown the view, if it can't."""
    family = family_of(config)
    if VIEWS[view].is_tree and not family.packs:
        return f"The {view} view can't be used with a {config.model_type} model: {family.why_no_tree}"
    return None


def _check_settings(config: Any, task: Task, settings: TrainingSettings) -> None:
    if settings.head == "bigru" and task.is_ner:
        raise InputError("--head bigru gives one answer for a whole text, so it can't tag tokens.\nUse --head linear.")
    reason = why_inexpressible(settings.knowledge, config)
    if reason:
        raise InputError(f"{reason}.\nUse append or marks, or an encoder such as BERT or RoBERTa.")


def _name_outputs(config: Any, task: Task) -> None:
    config.id2label = dict(enumerate(task.output_names))
    config.label2id = {label: number for number, label in config.id2label.items()}
    config.problem_type = task.problem_type


def save_model(model: Classifier, folder: Path) -> None:
    """Write the files that transformers' own classes load.

    A Bi-GRU head goes into a file apart, under a plain encoder's config: transformers would put a random linear head in
    its place without a word.
    """
    config = copy.deepcopy(model.encoder.config)
    family = type(model.encoder).__name__.removesuffix("Model")
    weights = model.encoder.state_dict()
    if isinstance(model.head, BiGruHead):
        config.architectures = [f"{family}Model"]
        save_tensors(model.head_weights(), folder / GRU_HEAD)
    else:
        unit = "Token" if model.task.is_ner else "Sequence"
        config.architectures = [f"{family}For{unit}Classification"]
        prefix = model.encoder.base_model_prefix
        weights = {f"{prefix}.{key}": value for key, value in weights.items()}
        weights |= model.head_weights()
    if model.tables:
        save_tensors(model.tables.state_dict(), folder / VIEW_TABLES)
    _name_outputs(config, model.task)
    config.save_pretrained(folder)
    save_tensors(weights, folder / WEIGHTS)


def save_tensors(tensors: dict[str, Tensor], path: Path) -> None:
    # Those on a GPU are copied, since cuDNN keeps a GRU's weights in one buffer and safetensors refuses shared memory.
    copies = {key: value.detach().to("cpu", copy=value.is_cuda).contiguous() for key, value in tensors.items()}
    # safetensors leaves a file that only its owner can read, so it is given the mode that any new file gets.
    path.touch()
    usual_mode = path.stat().st_mode
    try:
        safetensors.torch.save_file(copies, path, {"format": "pt"})
    except safetensors.SafetensorError as error:
        raise OSError(f"Can't write {path}: {error}") from error
    path.chmod(usual_mode)


def load_model(folder: Path, info: RunInfo) -> Classifier:
    """The model that `save_model` wrote, ready to predict."""
    model = build_model(str(folder), info.to_task(), info.training, info.view)
    head_file = GRU_HEAD if info.training.head == "bigru" else WEIGHTS
    with safetensors.safe_open(folder / head_file, "pt") as file:
        model.load_head(file.get_tensor)
    if model.tables:
        model.tables.load_state_dict(safetensors.torch.load_file(folder / VIEW_TABLES))
    return model.eval()


@within_cpu_quota()
def infer(model: Classifier, examples: Examples, machine: Machine, label: str | None = None) -> list[Array]:
    """Each row's logits, or a regression's score, in order. Processes share the work, and all get the whole result.

    A `label` is shown beside a progress bar.
    """
    machine = machine.for_width(model.encoder.config.hidden_size)
    batch_tokens = _TOKENS_ON_GPU if machine.is_cuda else _TOKENS_ON_CPU
    groups = group_by_length(examples, batch_tokens)[machine.rank :: machine.processes]

    def prepare(indices: Array) -> Tensors:
        sequences, _ = examples.take(indices)
        return machine.stage(pack(sequences, machine.width_multiple, model.family.packs))

    # All results go into one block. Small ones, kept among each batch's large tensors, would fragment the heap.
    block = np.empty(_count_logits(model.task, examples, groups), np.float32)
    room = machine.stage({"logits": block})["logits"]
    model.eval()
    results = []
    shown = bool(label) and machine.is_main
    with torch.no_grad(), machine.autocast(), console.progress(label or "", len(groups), "batch", shown=shown) as bar:
        for inputs in prefetch(prepare, groups):
            logits = model(machine.send(inputs), as_logits=True)
            result = room[: logits.numel()].view(logits.shape)
            room = room[logits.numel() :]
            results.append(result.copy_(logits, non_blocking=machine.is_cuda))
            bar.update()
    machine.clock()  # This waits for the copies.

    outputs = [result.numpy() for result in results]
    if model.task.scale:  # Scores are worked out on the host, since not every GPU has 64-bit floats.
        mean, deviation = model.task.scale
        outputs = [mean + deviation * logits.astype(np.float64) for logits in outputs]
    by_process = machine.gather(list(zip(groups, outputs, strict=True)))
    return ungroup(examples, chain.from_iterable(by_process))


def _count_logits(task: Task, examples: Examples, groups: list[Array]) -> int:
    """How many logits the groups give in all. A tagger's are padded to each group's longest text."""
    lengths = examples.text_lengths if task.is_ner else np.ones(len(examples), np.int64)
    padded_length = sum(len(group) * int(lengths[group].max(initial=0)) for group in groups)
    return padded_length * len(task.output_names)
