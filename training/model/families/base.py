"""What a family decides. `inputs` are the encoder's keywords, and `first_slots` count through all lanes."""

from typing import Any

from torch import Tensor

from training.model.devices import Tensors


class Family:
    packs = False  # Only where a test shows that rows side by side in a lane equal separate ones.

    def options(self, pooled: bool) -> dict[str, Any]:
        """For `from_pretrained`. A pooler is left out unless it is used, since DDP fails on unused parameters."""
        return {"add_pooling_layer": pooled}

    def can_cut_layers(self, config: Any) -> bool:
        return True

    def head_dropout(self, config: Any) -> float:
        return config.hidden_dropout_prob if config.classifier_dropout is None else config.classifier_dropout

    def states(self, encoder: Any, inputs: Tensors) -> Tensor:
        """`[slot, width]`."""
        return encoder(**inputs).last_hidden_state.flatten(0, 1)

    def first(self, encoder: Any, inputs: Tensors, first_slots: Tensor) -> Tensor:
        """Each sequence's first state, as `[sequence, width]`. The encoder's own pooling sees only slot 0 of a lane."""
        return self.states(encoder, inputs)[first_slots]

    def pool(self, encoder: Any, first: Tensor) -> Tensor:
        """What the head reads of each sequence's first state."""
        return first
