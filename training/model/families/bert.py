"""BERT, and the families that share its layers or its head."""

from typing import Any

from torch import Tensor

from training.model.devices import Tensors
from training.model.families.base import Packed


class Roberta(Packed):
    def first(self, encoder: Any, inputs: Tensors, first_slots: Tensor) -> Tensor:
        """Nothing reads the last layer's other states, so three quarters of that layer is run on `[CLS]` alone."""
        mask, (*layers, last) = inputs["attention_mask"], encoder.encoder.layer
        states = encoder.embeddings(**{name: value for name, value in inputs.items() if name != "attention_mask"})
        for layer in layers:
            states = layer(states, mask)
        context = last.attention.self(states, attention_mask=mask)[0]
        attended = last.attention.output(context.flatten(0, 1)[first_slots], states.flatten(0, 1)[first_slots])
        return last.feed_forward_chunk(attended)


class Bert(Roberta):
    has_linear_head = True

    def pool(self, encoder: Any, first: Tensor) -> Tensor:
        return encoder.pooler(first[:, None])


class Albert(Packed):
    has_linear_head = True

    def can_cut_layers(self, config: Any) -> bool:
        return config.num_hidden_groups == 1

    def head_dropout(self, config: Any) -> float:
        return config.classifier_dropout_prob or config.hidden_dropout_prob

    def pool(self, encoder: Any, first: Tensor) -> Tensor:
        return encoder.pooler_activation(encoder.pooler(first))
