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
        """The number of special tokens in a row of so many texts."""
        return 2 + (texts - 1) * len(self.between)


def template_of(tokenizer: Tokenizer) -> Template:
    """Learn the template from how the tokenizer writes a sample text and a sample pair."""
    text = tokenizer.encode("a", add_special_tokens=False).ids
    single = tokenizer.encode("a")
    pair = tokenizer.encode("a", "a")
    first = last = 0
    if single.ids:
        first = single.ids[0]
        last = single.ids[-1]
    between = pair.ids[1 + len(text) : -1 - len(text)]
    if not between or single.ids != [first, *text, last] or pair.ids != [first, *text, *between, *text, last]:
        raise InputError(
            f"The tokenizer writes a pair as {' '.join(pair.tokens)}, but a row needs one special token at each end "
            "and at least one between its texts.\nGive --tokenizer an encoder's, such as BERT's or RoBERTa's."
        )
    return Template(first, np.array(between, np.int32), last, pair.type_ids[-1])


def unknown_id(tokenizer: Tokenizer) -> int:
    """The id of the token for unknown characters, or -1 if there is none."""
    declared = getattr(tokenizer.model, "unk_token", None)
    for token in (declared or "<unk>", "[UNK]"):
        found = tokenizer.token_to_id(token)
        if found is not None:
            return found
    return -1


def transformers_settings(tokenizer: Tokenizer, max_length: int) -> dict[str, Any]:
    """The keywords under which transformers' tokenizer class gives this one's ids, and can pad them."""
    template = template_of(tokenizer)
    added = [token.content for token in tokenizer.get_added_tokens_decoder().values()]
    by_role = {f"{token[1:-1].lower()}_token": token for token in added}  # [PAD] and <pad> are the pad_token.
    input_names = ["input_ids", "token_type_ids", "attention_mask"]
    if not template.second_type:
        input_names.remove("token_type_ids")
    return {
        "model_max_length": max_length,
        "model_input_names": input_names,
        "split_special_tokens": True,
        "cls_token": tokenizer.id_to_token(template.first),
        "sep_token": tokenizer.id_to_token(template.last),
        **{role: by_role[role] for role in ("pad_token", "unk_token") if role in by_role},
    }
