"""The default student: a small ALBERT on its teacher's vocabulary, with embeddings made from the teacher's."""

from typing import Any

import torch
import transformers

from training.model.encoders import position_table

_LAYERS, _EMBEDDING, _HIDDEN, _HEADS, _INTERMEDIATE = 1, 384, 256, 4, 512
_DROPOUT, _POSITIONS = 0.1, 512
# The layer norm that follows hides the embeddings' size from the model, but not from Adam, whose steps have one size.
# At a student's high learning rate, embeddings as small as the teacher's would soon be written over.
_EMBEDDING_DEVIATION = 0.1


def small_config(teacher: Any, layers: int | None = None, dropout: float | None = None) -> Any:
    """`teacher` is its encoder's config. The student has two token types, whatever the teacher has."""
    dropout = _DROPOUT if dropout is None else dropout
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
    """Its embeddings are the `teacher` encoder's, along the directions in which the shards' tokens differ most."""
    student = transformers.AlbertModel(small_config(teacher.config, layers, dropout), add_pooling_layer=pooled)
    with torch.no_grad():
        words = teacher.get_input_embeddings().weight.double()
        weights = (token_counts.double() + 0.01).sqrt()[:, None]  # Common tokens count more, and none for nothing.
        mean = (words * weights).sum(dim=0) / weights.sum()
        centred = words - mean
        basis = torch.linalg.eigh(centred.T @ (centred * weights))[1][:, -student.config.embedding_size :]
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
