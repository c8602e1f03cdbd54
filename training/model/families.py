"""What differs between families of encoders: embeddings go in, and token states and a pooled state come out."""

from typing import Any

from torch import Tensor
from transformers.modeling_outputs import BaseModelOutputWithPoolingAndCrossAttentions

from training.model.devices import Tensors


class Family:
    """What a family decides. The defaults ask nothing of an encoder but transformers' usual arguments."""

    # Whether it obeys any mask and any positions, so that rows side by side in a lane equal separate ones, and a view
    # may say which token sees which. Set only where a test shows that.
    packs = False
    has_linear_head = False  # Whether transformers' heads for it are `LinearHead`, on `pool` or on each token.
    why_no_tree = "no test has shown that it obeys K-BERT's positions and mask"

    def can_cut_layers(self, config: Any) -> bool:
        return True

    def head_dropout(self, config: Any) -> float:
        for name in ("classifier_dropout", "hidden_dropout_prob", "dropout"):
            share = getattr(config, name, None)
            if share is not None:
                return share
        return 0.1

    def first(self, encoder: Any, inputs: Tensors, first_slots: Tensor) -> Tensor:
        """Each sequence's first state, as `[sequence, width]`. The encoder's own pooling sees only slot 0 of a lane.

        `inputs` are the encoder's keywords, and `first_slots` count through all lanes.
        """
        return encoder(**inputs).last_hidden_state.flatten(0, 1)[first_slots]

    def pool(self, encoder: Any, first: Tensor) -> Any:
        """What the head reads of each sequence's first state: by default, an encoder's output of that alone."""
        return BaseModelOutputWithPoolingAndCrossAttentions(last_hidden_state=first[:, None])


class Packed(Family):
    """A family whose sequences may lie side by side in a lane."""

    packs = True


class Relative(Family):
    """A family with relative positions, whose sequences each need a lane."""

    why_no_tree = "it has no absolute positions, and tells distances by where the tokens stand"


class Roberta(Packed):
    """A family that has BERT's layers."""

    def first(self, encoder: Any, inputs: Tensors, first_slots: Tensor) -> Tensor:
        """Nothing reads the last layer's other states, so three quarters of that layer is run on `[CLS]` alone."""
        embedding_inputs = dict(inputs)
        mask = embedding_inputs.pop("attention_mask")
        states = encoder.embeddings(**embedding_inputs)
        *layers, last = encoder.encoder.layer
        for layer in layers:
            states = layer(states, mask)
        context = last.attention.self(states, attention_mask=mask)[0]
        first_context = context.flatten(0, 1)[first_slots]
        first_states = states.flatten(0, 1)[first_slots]
        attended = last.attention.output(first_context, first_states)
        return last.feed_forward_chunk(attended)


class Bert(Roberta):
    """A family that has BERT's layers, and also its pooler and its head."""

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


# The keys are the `model_type` of a config.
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
