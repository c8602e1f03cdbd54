"""What differs between families of encoders: embeddings go in, and token states and a pooled state come out.

What a family decides. The defaults ask nothing of an encoder but transformers' usual arguments.

`inputs` are the encoder's keywords, and `first_slots` count through all lanes.

BERT, and the families that share its layers or its head.

The families, by their config's `model_type`.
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


FAMILIES: dict[str, Family] = {
    "bert": Bert(),
    "ernie": Bert(),
    "albert": Albert(),
    "roberta": Roberta(),
    "xlm-roberta": Roberta(),
    "electra": Packed(),
    "distilbert": Packed(),
    "deberta-v2": Relative(),
    "modernbert": Relative(),
}


def family_of(config: Any) -> Family:
    return FAMILIES.get(config.model_type) or Family()
