"""Loading a pretrained BERT or ALBERT, and refusing one that would train from the wrong or from random weights."""

import json
import os
from typing import Any

import torch
import transformers

from kg.errors import InputError
from kg.support import console
from pipeline.tokenizer.load import load_tokenizer
from training.model.families.registry import FAMILIES
from training.settings import TrainingSettings

_DROPOUTS = ("hidden_dropout_prob", "attention_probs_dropout_prob", "classifier_dropout", "classifier_dropout_prob")
_ADVICE = "Give --model the hub name or the folder of a BERT or ALBERT model."


def load_config(name: str) -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    config = _load(name, transformers.AutoConfig)
    if config.model_type not in FAMILIES:
        raise InputError(f"{name} is a {config.model_type} model.\n{_ADVICE}")
    return config


def load_encoder(name: str, pooled: bool, settings: TrainingSettings) -> Any:
    """The encoder in float32. `pooled` says whether the head reads its pooled state."""
    config, layers = load_config(name), settings.layers
    family = FAMILIES[config.model_type]
    if layers is not None:
        if layers > config.num_hidden_layers:
            raise InputError(f"--layers is {layers}, but {name} has only {config.num_hidden_layers}.")
        if not family.can_cut_layers(config) and layers != config.num_hidden_layers:
            raise InputError(f"{name} shares its layers in several groups, so --layers can't cut it.\nLeave it out.")
        config.num_hidden_layers = layers
    dropouts = [*((field, settings.dropout) for field in _DROPOUTS), (_DROPOUTS[1], settings.attention_dropout)]
    config.update({field: share for field, share in dropouts if share is not None and hasattr(config, field)})
    # Only safetensors: pytorch_model.bin is a pickle.
    options = {"dtype": torch.float32, "use_safetensors": True, "output_loading_info": True}
    encoder, report = _load(name, transformers.AutoModel, config=config, **family.options(pooled), **options)
    missing = sorted(key for key in report["missing_keys"] if not key.startswith("pooler"))
    if missing:
        raise InputError(
            f"{name} has no weights for {console.some(missing, 3)}, which would start at random.\n"
            "Check that its config.json and its weights belong together."
        )
    for tensor in encoder.state_dict(keep_vars=True).values():
        tensor.data = tensor.data.clone()  # They are mapped from the file, and would change with it.
    return encoder


def check_fit(name: str, config: Any, tokenizer_name: str, tokenizer: str, max_length: int) -> None:
    """Refuse an encoder that reads other tokens than the shards, or fewer. `tokenizer` is their tokenizer.json."""
    ours = vocabulary_of(json.loads(tokenizer))
    try:
        theirs = vocabulary_of(json.loads(load_tokenizer(name).to_str()))
    except InputError:
        console.warn(f"{name} has no tokenizer, so only its vocabulary's size was compared with the shards'.")
        theirs = ours
    if theirs != ours or max(ours) >= config.vocab_size:
        raise InputError(
            f"The shards were made with the vocabulary of {tokenizer_name} ({len(ours):,} tokens), and {name} has "
            f"another ({config.vocab_size:,} tokens).\nInject again with --tokenizer {name}, or give another --model."
        )
    if max_length > config.max_position_embeddings:
        raise InputError(
            f"The shards were made with --max-length {max_length}, but {name} reads at most "
            f"{config.max_position_embeddings} tokens.\nInject again with a lower --max-length."
        )
    if config.type_vocab_size < 2:
        raise InputError(f"{name} has one token type, and facts need a second.\n{_ADVICE}")


def vocabulary_of(description: dict[str, Any]) -> dict[int, str]:
    """Stripped, since reading vocab.txt trims the U+2028 that two of bert-base-chinese's tokens hold."""
    vocabulary = description["model"]["vocab"]
    if isinstance(vocabulary, list):
        return {number: token.strip() for number, (token, _) in enumerate(vocabulary)}
    return {number: token.strip() for token, number in vocabulary.items() if token.strip() not in ("", "##")}


def _load(name: str, kind: Any, **options: Any) -> Any:
    for cached_only in (True,) if os.path.exists(name) else (True, False):
        try:
            return kind.from_pretrained(name, local_files_only=cached_only, trust_remote_code=False, **options)
        except Exception as error:  # transformers, safetensors and the hub share no other base.
            cause = console.shorten(" ".join(str(error).split()), 300)
    if os.path.isfile(os.path.join(name, "pytorch_model.bin")):
        cause += "\nIts pytorch_model.bin is a pickle, which is never loaded: save the weights as model.safetensors."
    raise InputError(f"The model {name} can't be loaded: {cause}\n{_ADVICE}")
