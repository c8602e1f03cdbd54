"""What a family decides. The defaults ask nothing of an encoder but transformers' usual arguments.

`inputs` are the encoder's keywords, and `first_slots` count through all lanes.
"""

from typing import Any

from torch import Tensor
from transformers.modeling_outputs import BaseModelOutputWithPoolingAndCrossAttentions

from training.model.devices import Tensors


class Family:
    # Whether it obeys any mask and any positions, so that rows side by side in a lane equal separate ones, and a view
    # may say which token sees which. Set only where a test shows that.
    packs = False
    has_linear_head = False  # Whether transformers' heads for it are `LinearHead`, on `pool` or on each token.
    why_no_tree = "no test has shown that it obeys K-BERT's positions and mask"

    def can_cut_layers(self, config: Any) -> bool:
        return True

    def head_dropout(self, config: Any) -> float:
        shares = (getattr(config, name, None) for name in ("classifier_dropout", "hidden_dropout_prob", "dropout"))
        return next((share for share in shares if share is not None), 0.1)

    def first(self, encoder: Any, inputs: Tensors, first_slots: Tensor) -> Tensor:
        """Each sequence's first state, as `[sequence, width]`. The encoder's own pooling sees only slot 0 of a lane."""
        return encoder(**inputs).last_hidden_state.flatten(0, 1)[first_slots]

    def pool(self, encoder: Any, first: Tensor) -> Any:
        """What the head reads of each sequence's first state: by default, an encoder's output of that alone."""
        return BaseModelOutputWithPoolingAndCrossAttentions(last_hidden_state=first[:, None])


class Packed(Family):
    packs = True


class Relative(Family):
    why_no_tree = "it has no absolute positions, and tells distances by where the tokens stand"
