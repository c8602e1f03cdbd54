"""The students that are made from their teacher: a small ALBERT on its vocabulary, or its own first layers."""

from typing import Any

import numpy as np
import pyarrow as pa
import torch
import transformers
from transformers.pytorch_utils import prune_linear_layer

from training.data.views import View
from training.model.classifier import Classifier, build_model, is_pooled
from training.model.encoders import position_table
from training.settings import TrainingSettings
from training.tasks.classification import Task
from training.trainer.teacher import Teacher

_THIN_RATIO = 2  # Of a thin student's feed-forward width to its states'. BERT's is 4.

# The small student's shape.
_LAYERS = 1
_EMBEDDING = 384
_HIDDEN = 256
_HEADS = 4
_INTERMEDIATE = 512
_POSITIONS = 512
_DROPOUT = 0.1
# The layer norm that follows hides the embeddings' size from the model, but not from Adam, whose steps have one size.
# At a student's high learning rate, embeddings as small as the teacher's would soon be written over.
_EMBEDDING_DEVIATION = 0.1


def cut_from(teacher: Teacher, task: Task, settings: TrainingSettings, view: View, thin: bool) -> Classifier:
    """The teacher's first layers, made narrower if `thin`. It takes the head and tables too, where they fit."""
    student = build_model(str(teacher.folder), task, settings, view)
    teachers_settings = teacher.info.training
    if settings.knowledge == teachers_settings.knowledge:
        student.tables.load_state_dict(teacher.model.tables.state_dict())
    has_same_size = settings.head == "linear" or settings.gru_size == teachers_settings.gru_size
    if settings.head == teachers_settings.head and has_same_size:
        student.head.load_state_dict(teacher.model.head.state_dict())
    if thin:
        _narrow_feed_forward(student.encoder)
    return student


def _narrow_feed_forward(encoder: Any) -> None:
    """Keep the units with the largest weights, in layers that are built as BERT's are. Others stay as they are."""
    for name in [name for name, _ in encoder.named_modules() if name.endswith(".intermediate.dense")]:
        layer = encoder.get_submodule(name.removesuffix(".intermediate.dense"))
        widen = layer.intermediate.dense
        narrow = layer.output.dense
        width = min(_THIN_RATIO * widen.in_features, widen.out_features)
        encoder.config.intermediate_size = width
        strengths = widen.weight.norm(dim=1) * narrow.weight.norm(dim=0)
        kept = strengths.topk(width).indices
        layer.intermediate.dense = prune_linear_layer(widen, kept, dim=0)
        layer.output.dense = prune_linear_layer(narrow, kept, dim=1)


def small(
    teacher: Teacher, rows: list[pa.RecordBatch], task: Task, settings: TrainingSettings, view: View
) -> Classifier:
    """A small ALBERT on the teacher's vocabulary, for the tokens of these `rows`."""
    encoder = teacher.model.encoder
    counts = sum(np.bincount(piece["input_ids"].flatten(), minlength=encoder.config.vocab_size) for piece in rows)
    albert = small_albert(encoder, torch.tensor(counts), is_pooled(task, settings), settings.layers, settings.dropout)
    return Classifier(albert, task, settings, view)


def small_config(teacher: Any, layers: int | None = None, dropout: float | None = None) -> Any:
    """The small student's config, from the `teacher` encoder's. It has two token types, whatever the teacher has."""
    if dropout is None:
        dropout = _DROPOUT
    return transformers.AlbertConfig(
        vocab_size=teacher.vocab_size,
        max_position_embeddings=getattr(teacher, "max_position_embeddings", _POSITIONS),
        type_vocab_size=max(getattr(teacher, "type_vocab_size", 0), 2),
        pad_token_id=teacher.pad_token_id,
        bos_token_id=None,
        eos_token_id=None,
        embedding_size=min(_EMBEDDING, getattr(teacher, "embedding_size", teacher.hidden_size)),
        hidden_size=_HIDDEN,
        num_hidden_layers=layers or _LAYERS,
        num_attention_heads=_HEADS,
        intermediate_size=_INTERMEDIATE,
        hidden_act="gelu",
        hidden_dropout_prob=dropout,
        classifier_dropout_prob=dropout,
    )


def small_albert(
    teacher: Any, token_counts: torch.Tensor, pooled: bool, layers: int | None, dropout: float | None
) -> Any:
    """A new ALBERT with the `teacher` encoder's embeddings, along the directions in which the tokens differ most."""
    student = transformers.AlbertModel(small_config(teacher.config, layers, dropout), add_pooling_layer=pooled)
    with torch.no_grad():
        words = teacher.get_input_embeddings().weight.double()
        weights = (token_counts.double() + 0.01).sqrt()[:, None]  # Common tokens count more, and none for nothing.
        mean = (words * weights).sum(dim=0) / weights.sum()
        centred = words - mean
        _, directions = torch.linalg.eigh(centred.T @ (centred * weights))  # The last ones differ most.
        basis = directions[:, -student.config.embedding_size :]
        projected = centred @ basis
        scale = _EMBEDDING_DEVIATION / projected.std()
        student.embeddings.word_embeddings.weight.copy_(projected * scale)
        types = getattr(getattr(teacher, "embeddings", None), "token_type_embeddings", None)
        tables = {"position_embeddings": position_table(teacher), "token_type_embeddings": types and types.weight}
        for name, table in tables.items():
            if table is not None and len(table) > 1 and table.shape[1] == len(basis):
                table = table.double()
                getattr(student.embeddings, name).weight[: len(table)] = (table - table.mean(dim=0)) @ basis * scale
    return student
