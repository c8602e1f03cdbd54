"""The special tokens that a tokenizer puts around texts. Training reads them too, so this needs only `tokenizers`."""

from typing import Any, NamedTuple

import numpy as np
from tokenizers import Tokenizer

from kg.errors import InputError
from kg.ragged import Array


class Template(NamedTuple):
    """A text is `first a last`, and a pair `first a between… b last`, with `second_type` from `b` on."""

    first: int
    between: Array
    last: int
    second_type: int

    def size(self, texts: int) -> int:
        return 2 + (texts - 1) * len(self.between)


def template_of(tokenizer: Tokenizer) -> Template:
    a = tokenizer.encode("a", add_special_tokens=False).ids
    one, pair = tokenizer.encode("a"), tokenizer.encode("a", "a")
    first, last = (one.ids[0], one.ids[-1]) if one.ids else (0, 0)
    between = pair.ids[1 + len(a) : -1 - len(a)]
    if not between or (one.ids, pair.ids) != ([first, *a, last], [first, *a, *between, *a, last]):
        raise InputError(
            f"The tokenizer writes a pair as {' '.join(pair.tokens)}, but a row needs one special token at each end "
            "and at least one between its texts.\nGive --tokenizer an encoder's, such as BERT's or RoBERTa's."
        )
    return Template(first, np.array(between, np.int32), last, pair.type_ids[-1])


def unknown_id(tokenizer: Tokenizer) -> int:
    names = (getattr(tokenizer.model, "unk_token", None) or "<unk>", "[UNK]")
    return next((found for found in map(tokenizer.token_to_id, names) if found is not None), -1)


def transformers_settings(tokenizer: Tokenizer, max_length: int) -> dict[str, Any]:
    """The keywords under which transformers' tokenizer class gives this one's ids, and can pad them."""
    template = template_of(tokenizer)
    added = [token.content for token in tokenizer.get_added_tokens_decoder().values()]
    named = {f"{token[1:-1].lower()}_token": token for token in added}
    return {
        "model_max_length": max_length,
        "model_input_names": ["input_ids", *["token_type_ids"] * bool(template.second_type), "attention_mask"],
        "split_special_tokens": True,
        "cls_token": tokenizer.id_to_token(template.first),
        "sep_token": tokenizer.id_to_token(template.last),
        **{role: named[role] for role in ("pad_token", "unk_token") if role in named},
    }
