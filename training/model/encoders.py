"""Loading a pretrained encoder, and refusing one that would train from the wrong or from random weights."""

import inspect
import json
import os
import pickle
import sys
from collections.abc import Callable
from typing import Any

import torch
import transformers
from transformers.activations import NewGELUActivation

from kg.errors import InputError
from pipeline.support import console
from pipeline.tokenizer.load import load_tokenizer, refuse_uer_checkpoint
from training.model.devices import is_out_of_memory
from training.model.families import family_of
from training.settings import TrainingSettings

_ADVICE = "Give --model the hub name or the folder of a text encoder, such as BERT or RoBERTa."


def load_config(name: str) -> Any:
    """The config of a model on the hub or in a folder. One that is no text encoder is refused."""
    refuse_uer_checkpoint(name)
    config = load_pretrained(name, transformers.AutoConfig.from_pretrained)
    only_generates = (
        type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        and type(config) not in transformers.MODEL_FOR_MASKED_LM_MAPPING
    )
    reads_text = all(hasattr(config, field) for field in ("vocab_size", "hidden_size", "num_hidden_layers"))
    if only_generates or config.is_encoder_decoder or not reads_text:
        raise InputError(f"{name} is a {config.model_type} model, which is no text encoder.\n{_ADVICE}")
    # A config.json can name a kernel on the hub, which is code; and outputs other than those that the heads read.
    config._attn_implementation = None
    config.update({"return_dict": True, "output_attentions": False, "output_hidden_states": False})
    return config


def configure(name: str, settings: TrainingSettings) -> Any:
    """The encoder's config, with the layers and the dropout that the flags ask for."""
    config = load_config(name)
    if settings.layers is not None and settings.layers != config.num_hidden_layers:
        _cut_layers(name, config, settings.layers)
    dropout_fields = [field for field in vars(config) if "dropout" in field]
    for field in dropout_fields:
        if "attention" in field and settings.attention_dropout is not None:
            setattr(config, field, settings.attention_dropout)
        elif settings.dropout is not None:
            setattr(config, field, settings.dropout)
    return config


def _cut_layers(name: str, config: Any, layers: int) -> None:
    all_layers = config.num_hidden_layers
    if layers > all_layers:
        raise InputError(f"--layers is {layers}, but {name} has only {all_layers}.")
    if not family_of(config).can_cut_layers(config):
        raise InputError(f"{name} has its layers in several groups, so --layers can't cut it.\nLeave it out.")
    changes: dict[str, Any] = {"num_hidden_layers": layers}
    for field, value in vars(config).items():
        has_entry_for_each_layer = isinstance(value, list) and len(value) == all_layers
        if has_entry_for_each_layer:
            changes[field] = value[:layers]
    config.update(changes)


def load_encoder(name: str, config: Any, pooled: bool) -> Any:
    """The encoder, with no head.

    `pooled` says whether the head reads its pooler. An unused one is left out, or frozen, since DDP fails on it.
    """
    encoder_class = transformers.MODEL_MAPPING[type(config)]
    options = {}
    if "add_pooling_layer" in inspect.signature(encoder_class.__init__).parameters:
        options["add_pooling_layer"] = pooled
    encoder = _load_weights(name, transformers.AutoModel, config, **options)
    if getattr(encoder, "pooler", None) is not None:
        encoder.pooler.requires_grad_(pooled)
    return encoder


def load_with_head(name: str, config: Any, is_ner: bool) -> Any:
    """transformers' model for classifying texts or tokens, with the outputs that `config` names."""
    unit = "Token" if is_ner else "Sequence"
    if type(config) not in getattr(transformers, f"MODEL_FOR_{unit.upper()}_CLASSIFICATION_MAPPING"):
        advice = _ADVICE if is_ner else "Use --head bigru."
        raise InputError(f"transformers has no {unit.lower()} classifier for {name}, a {config.model_type}.\n{advice}")
    auto_class = getattr(transformers, f"AutoModelFor{unit}Classification")
    return _load_weights(name, auto_class, config)


def position_table(encoder: Any) -> Any:
    """The embeddings of absolute positions, from a text's first token on; None if it has none."""
    positions = _position_embeddings(encoder)
    if not isinstance(positions, torch.nn.Embedding):
        return None
    return positions.weight[first_position(encoder) :]


def first_position(encoder: Any) -> int:
    """The position of a text's first token. RoBERTa and its kin count from just after their padding's position."""
    padding = getattr(_position_embeddings(encoder), "padding_idx", None)
    return 0 if padding is None else padding + 1


def _position_embeddings(encoder: Any) -> Any:
    embeddings = getattr(encoder, "embeddings", None)
    return getattr(embeddings, "position_embeddings", None)


def most_tokens(encoder: Any) -> int:
    return getattr(encoder.config, "max_position_embeddings", sys.maxsize) - first_position(encoder)


def check_suits_shards(name: str, encoder: Any, tokenizer_name: str, tokenizer: str, max_length: int) -> None:
    """Refuse an encoder that reads other tokens than the shards, or fewer. `tokenizer` is their tokenizer.json."""
    shards_vocabulary = vocabulary_of(json.loads(tokenizer))
    try:
        model_vocabulary = vocabulary_of(json.loads(load_tokenizer(name).to_str()))
    except InputError:
        console.warn(f"{name} has no tokenizer, so only its vocabulary's size was compared with the shards'.")
        model_vocabulary = shards_vocabulary
    size = encoder.config.vocab_size
    if model_vocabulary != shards_vocabulary or max(shards_vocabulary) >= size:
        raise InputError(
            f"The shards were made with the vocabulary of {tokenizer_name} ({len(shards_vocabulary):,} tokens), and "
            f"{name} has another ({size:,} tokens).\nInject again with --tokenizer {name}, or give another --model."
        )
    most = most_tokens(encoder)
    if max_length > most:
        raise InputError(
            f"The shards were made with --max-length {max_length}, but {name} reads at most {most} tokens.\n"
            f"Inject again with --max-length {most}."
        )


def vocabulary_of(description: dict[str, Any]) -> dict[int, str]:
    """The tokens of a parsed tokenizer.json, by number.

    They are stripped, since reading vocab.txt trims the U+2028 that two of bert-base-chinese's tokens hold.
    """
    vocabulary = description["model"]["vocab"]
    if isinstance(vocabulary, list):
        return {number: token.strip() for number, (token, _) in enumerate(vocabulary)}
    return {number: token.strip() for token, number in vocabulary.items() if token.strip() not in ("", "##")}


def _load_weights(name: str, auto_class: Any, config: Any, **options: Any) -> Any:
    """The pretrained model, in float32. A head, and a pooler, may start at random; nothing else may."""
    options |= loading_options() | {"config": config, "ignore_mismatched_sizes": True, "output_loading_info": True}
    model, report = load_pretrained(name, auto_class.from_pretrained, **options)
    prefix = "" if model.base_model is model else f"{model.base_model_prefix}."

    def of_the_encoder(keys: Any) -> list[str]:
        return sorted(key for key in keys if key.startswith(prefix) and not key.startswith(f"{prefix}pooler"))

    advice = "Check that its config.json and its weights belong together."
    mismatched = of_the_encoder(key for key, *_ in report["mismatched_keys"])
    if mismatched:
        listed = console.listed(mismatched, 3)
        raise InputError(f"The model {name} can't be loaded: {listed} have another size.\n{advice}")
    missing = of_the_encoder(report["missing_keys"])
    if missing:
        listed = console.listed(missing, 3)
        raise InputError(f"{name} has no weights for {listed}, which would start at random.\n{advice}")
    for tensor in model.state_dict(keep_vars=True).values():
        tensor.data = tensor.data.clone()  # They are mapped from the file, and would change with it.
    for place, module in list(model.named_modules()):
        if isinstance(module, NewGELUActivation):  # ALBERT's. It takes eight passes over the states for torch's one.
            model.set_submodule(place, torch.nn.GELU("tanh"))
    return model


def loading_options() -> dict[str, Any]:
    """Without `use_kernels`, a model on a GPU would fetch native code from the hub, or fail where it can't."""
    return {"dtype": torch.float32, "weights_only": True, "use_kernels": False}


def load_pretrained(name: str, load: Callable[..., Any], advice: str = _ADVICE, **options: Any) -> Any:
    """Load from a folder or from the hub's cache, and ask the hub itself only if the cache fails."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    # Else loading a pytorch_model.bin asks the hub, in the background, to open a pull request that converts it.
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
    attempts = [True] if os.path.exists(name) else [True, False]
    for local_only in attempts:
        try:
            return load(name, local_files_only=local_only, trust_remote_code=False, **options)
        except pickle.UnpicklingError as error:
            raise InputError(
                f"The pytorch_model.bin of {name} is damaged, or is a pickle of more than weights, which could run "
                "code.\nDownload it again, or have its author save the weights as model.safetensors."
            ) from error
        except Exception as error:  # transformers, safetensors and the hub share no other base.
            if is_out_of_memory(error):
                raise
            cause = console.shorten(" ".join(str(error).split()), 300)
    if "custom code" in cause:
        cause = "it needs its repository's own code, which is never run."
    raise InputError(f"The model {name} can't be loaded: {cause}\n{advice}")
