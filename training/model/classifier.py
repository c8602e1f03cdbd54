"""An unmodified encoder under a head, reading packed batches."""

import copy
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from kg.errors import InputError
from training.model.encoders import load_encoder
from training.model.heads import BiGruHead, LinearHead
from training.runs import GRU_HEAD, WEIGHTS
from training.settings import TrainingSettings
from training.tasks.classification import Task


class Classifier(nn.Module):
    def __init__(self, encoder: Any, task: Task, settings: TrainingSettings) -> None:
        super().__init__()
        if settings.head == "bigru" and task.per_token:
            raise InputError(
                "--head bigru gives one answer for a whole text, so it can't tag tokens.\nUse --head linear."
            )
        self.encoder, self.task = encoder, task
        self.has_branches = settings.knowledge == "kbert"
        config, outputs = encoder.config, len(task.output_names)
        dropout = getattr(config, "classifier_dropout_prob", None) or getattr(config, "classifier_dropout", None)
        dropout = config.hidden_dropout_prob if dropout is None else dropout
        self.head: nn.Module = (
            BiGruHead(config.hidden_size, settings.gru_size, outputs, dropout)
            if settings.head == "bigru"
            else LinearHead(config.hidden_size, outputs, dropout)
        )

    def forward(
        self,
        input_ids: Tensor,
        token_type_ids: Tensor,
        position_ids: Tensor,
        sequence: Tensor,
        branch: Tensor,
        anchors: Tensor,
        text_slots: Tensor,
        text_length: Tensor,
    ) -> Tensor:
        """Logits for each sequence of a `Packed` batch, or for each of its text tokens."""
        inputs = {"input_ids": input_ids, "token_type_ids": token_type_ids, "position_ids": position_ids}
        mask = self.attention_mask(sequence, branch, anchors)
        if isinstance(self.head, LinearHead) and not self.task.per_token:
            return self.head(self._pooled(inputs, mask, text_slots[:, 0]))
        states = self.encoder(**inputs, attention_mask=mask).last_hidden_state.flatten(0, 1)
        return self.head(states)[text_slots] if self.task.per_token else self.head(states[text_slots], text_length)

    def attention_mask(self, sequence: Tensor, branch: Tensor, anchors: Tensor) -> Tensor:
        """`[lane, 1, slot, slot]`. The encoder adds it to the scores, so a mask of 0 and 1 would be silently wrong."""
        visible = sequence[:, :, None] == sequence[:, None, :]
        if self.has_branches:
            slots = torch.arange(sequence.shape[1], device=sequence.device)
            anchored = (anchors[:, :, :1] <= slots) & (slots < anchors[:, :, 1:])
            visible = visible & ((branch[:, :, None] == branch[:, None, :]) | anchored | anchored.transpose(1, 2))
        kind = sequence.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else self.encoder.dtype
        return torch.where(visible, 0.0, torch.finfo(dtype).min).to(dtype)[:, None]

    def _pooled(self, inputs: dict[str, Tensor], mask: Tensor, first_slots: Tensor) -> Tensor:
        """Each sequence's pooled `[CLS]` state. The encoder's own pooling sees only slot 0 of a lane."""
        encoder = self.encoder
        if encoder.config.model_type == "albert":
            states = encoder(**inputs, attention_mask=mask).last_hidden_state
            return encoder.pooler_activation(encoder.pooler(states.flatten(0, 1)[first_slots]))
        # Nothing reads the last layer's other states, so three quarters of that layer is run on `[CLS]` alone.
        *layers, last = encoder.encoder.layer
        states = encoder.embeddings(**inputs)
        for layer in layers:
            states = layer(states, mask)
        context = last.attention.self(states, attention_mask=mask)[0]
        attended = last.attention.output(context.flatten(0, 1)[first_slots], states.flatten(0, 1)[first_slots])
        return encoder.pooler(last.feed_forward_chunk(attended)[:, None])


def build_model(name: str, task: Task, settings: TrainingSettings) -> Classifier:
    """The pretrained encoder `name` under a new head."""
    return Classifier(load_encoder(name, is_pooled(task, settings), settings.layers, settings.dropout), task, settings)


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
        config.architectures = [f"{family}For{'Token' if model.task.per_token else 'ModelInput'}Classification"]
        weights = {f"{config.model_type}.{key}": value for key, value in weights.items()} | model.head.state_dict()
    config.id2label = dict(enumerate(model.task.output_names))
    config.label2id = {label: number for number, label in config.id2label.items()}
    config.problem_type = "multi_label_classification" if model.task.several_labels else None
    config.save_pretrained(folder)
    save_tensors(weights, folder / WEIGHTS)


def load_model(folder: Path, task: Task, settings: TrainingSettings) -> Classifier:
    model = build_model(str(folder), task, settings)
    with safetensors.safe_open(folder / (GRU_HEAD if settings.head == "bigru" else WEIGHTS), "pt") as file:
        model.head.load_state_dict({key: file.get_tensor(key) for key in model.head.state_dict()})
    return model.eval()


def save_tensors(tensors: dict[str, Tensor], path: Path) -> None:
    # Copies, since cuDNN keeps a GRU's weights in one buffer and safetensors refuses shared memory.
    copies = {key: value.detach().to("cpu", copy=value.is_cuda).contiguous() for key, value in tensors.items()}
    try:
        safetensors.torch.save_file(copies, path, {"format": "pt"})
    except safetensors.SafetensorError as error:
        raise OSError(f"Can't write {path}: {error}") from error
