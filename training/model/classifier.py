"""An unmodified encoder under a head, reading packed batches."""

import copy
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from kg.errors import InputError
from training.data.views.base import View
from training.model.devices import Tensors
from training.model.encoders import load_encoder
from training.model.families.registry import FAMILIES
from training.model.heads import BiGruHead, LinearHead
from training.runs import GRU_HEAD, VIEW_TABLES, WEIGHTS, RunInfo
from training.settings import TrainingSettings
from training.tasks.classification import Task


class Classifier(nn.Module):
    def __init__(self, encoder: Any, task: Task, settings: TrainingSettings, view: View) -> None:
        super().__init__()
        if settings.head == "bigru" and task.per_token:
            raise InputError(
                "--head bigru gives one answer for a whole text, so it can't tag tokens.\nUse --head linear."
            )
        self.encoder, self.task, self.view, config = encoder, task, view, encoder.config
        self.family = FAMILIES[config.model_type]
        outputs, dropout = len(task.output_names), self.family.head_dropout(config)
        self.head: nn.Module = (
            BiGruHead(config.hidden_size, settings.gru_size, outputs, dropout)
            if settings.head == "bigru"
            else LinearHead(config.hidden_size, outputs, dropout)
        )
        encoder.get_input_embeddings().requires_grad_(not settings.freeze_embeddings)
        shapes = self.view.tables(encoder.get_input_embeddings().embedding_dim)
        self.tables = nn.ParameterDict({name: torch.zeros(shape) for name, shape in shapes.items()})
        if task.per_token and view.voters:
            self.tables["votes"] = nn.Parameter(torch.zeros(shapes[view.voters][0], outputs), requires_grad=False)

    def forward(self, inputs: Tensors) -> Tensor:
        """Logits for each sequence of a batch from `pack`, or for each of its text tokens."""
        given, slots = self.encoder_inputs(inputs), inputs["text_slots"]
        pools = isinstance(self.head, LinearHead) and not self.task.per_token
        states = (
            self.family.first(self.encoder, given, slots[:, 0]) if pools else self.family.states(self.encoder, given)
        )
        # In 16 bits, the logits of different rows would tie. This is a small part of the work.
        with torch.autocast(states.device.type, enabled=False):
            states = states.float()
            if pools:
                return self.head(self.family.pool(self.encoder, states))
            if not self.task.per_token:
                return self.head(states[slots], inputs["text_length"])
            logits = self.head(states)
            if self.view.voters:
                lines, votes = inputs[self.view.voters].flatten(0, 1), self.tables["votes"]
                logits = logits + votes[0] + (votes[lines] * (lines > 0)[..., None]).sum(dim=1)
            return logits[slots]

    def encoder_inputs(self, inputs: Tensors) -> Tensors:
        words, sequence = self.encoder.get_input_embeddings()(inputs["input_ids"]), inputs["sequence"]
        visible, kind = self.view.narrow(sequence[:, :, None] == sequence[:, None, :], inputs), sequence.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else self.encoder.dtype
        return {
            "inputs_embeds": self.view.embed(words, self.tables, inputs),
            # The encoder adds the mask to the scores, so one of 0 and 1 would be silently wrong.
            "attention_mask": torch.where(visible, 0.0, torch.finfo(dtype).min).to(dtype)[:, None],
            **{name: inputs[name] for name in ("token_type_ids", "position_ids")},
        }


def build_model(name: str, task: Task, settings: TrainingSettings, view: View) -> Classifier:
    """The pretrained encoder `name` under a new head."""
    return Classifier(load_encoder(name, is_pooled(task, settings), settings), task, settings, view)


def is_pooled(task: Task, settings: TrainingSettings) -> bool:
    """Whether the head reads the encoder's pooler."""
    return settings.head == "linear" and not task.per_token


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
        save_tensors(model.head.state_dict(), folder / GRU_HEAD)
    else:
        config.architectures = [f"{family}For{'Token' if model.task.per_token else 'Sequence'}Classification"]
        weights = {f"{config.model_type}.{key}": value for key, value in weights.items()} | model.head.state_dict()
    if model.tables:
        save_tensors(model.tables.state_dict(), folder / VIEW_TABLES)
    config.id2label = dict(enumerate(model.task.output_names))
    config.label2id = {label: number for number, label in config.id2label.items()}
    config.problem_type = "multi_label_classification" if model.task.several_labels else None
    config.save_pretrained(folder)
    save_tensors(weights, folder / WEIGHTS)


def load_model(folder: Path, info: RunInfo) -> Classifier:
    model = build_model(str(folder), info.to_task(), info.training, info.view)
    with safetensors.safe_open(folder / (GRU_HEAD if info.training.head == "bigru" else WEIGHTS), "pt") as file:
        model.head.load_state_dict({key: file.get_tensor(key) for key in model.head.state_dict()})
    if model.tables:
        model.tables.load_state_dict(safetensors.torch.load_file(folder / VIEW_TABLES))
    return model.eval()


def save_tensors(tensors: dict[str, Tensor], path: Path) -> None:
    # Copies, since cuDNN keeps a GRU's weights in one buffer and safetensors refuses shared memory.
    copies = {key: value.detach().to("cpu", copy=value.is_cuda).contiguous() for key, value in tensors.items()}
    try:
        safetensors.torch.save_file(copies, path, {"format": "pt"})
    except safetensors.SafetensorError as error:
        raise OSError(f"Can't write {path}: {error}") from error
