"""Loading a tokenizer by hub name or from a folder, without transformers (which would import torch)."""

import contextlib
import json
import os
from pathlib import Path

from tokenizers import Tokenizer
from tokenizers.implementations import BertWordPieceTokenizer

from kg.errors import InputError

_FILES = ("tokenizer.json", "vocab.txt")


def canonical_name(name: str) -> str:
    """A hub name as it is, and a folder's path as it holds from any working folder."""
    return os.path.abspath(name) if os.path.exists(name) else name


def load_tokenizer(name: str) -> Tokenizer:
    """The tokenizer as the shards use it: no padding or truncation, and lowercasing if it knows no capitals."""
    path = _find(name)
    try:
        if path.suffix == ".txt":
            # Chinese ALBERT has only this file, which is BERT's whatever the model's type.
            description = json.loads(BertWordPieceTokenizer(str(path), lowercase=False).to_str())
        else:
            description = json.loads(Tokenizer.from_file(str(path)).to_str())
    except Exception as error:  # tokenizers raises plain Exceptions.
        raise InputError(f"{path} is not a usable tokenizer ({error}).\nCheck --tokenizer.") from error
    description["padding"] = description["truncation"] = None
    normalizer = description["normalizer"] or {}
    # bert-base-chinese doesn't lowercase, yet has no capitals: iPhone and DVD would become [UNK].
    if normalizer.get("type") == "BertNormalizer" and not _has_capitals(description["model"]["vocab"]):
        normalizer["lowercase"] = True
    return Tokenizer.from_str(json.dumps(description))


def _has_capitals(vocabulary: dict[str, int]) -> bool:
    return any(token.isascii() and token.isalpha() and not token.islower() for token in vocabulary)


def _find(name: str) -> Path:
    if os.path.isfile(name):
        return Path(name)
    if os.path.isdir(name):
        for file in _FILES:
            if Path(name, file).is_file():
                return Path(name, file)
        raise InputError(f"{name} has neither {' nor '.join(_FILES)}.\nGive the folder of a BERT or ALBERT model.")
    import huggingface_hub.constants

    # The cache comes first: a nightly job shouldn't wait for the hub, or change its tokens with it. Its documented
    # layout is read directly, since importing the hub's client takes a third of a rerun's time.
    cached = Path(huggingface_hub.constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}")
    with contextlib.suppress(OSError):
        snapshot = cached / "snapshots" / (cached / "refs/main").read_text().strip()
        if (snapshot / _FILES[0]).is_file():
            return snapshot / _FILES[0]
    for file in _FILES:
        try:
            return Path(huggingface_hub.hf_hub_download(name, file))
        except Exception as error:  # The hub's and its HTTP client's errors share no other base.
            cause = str(error).splitlines()[0]
    raise InputError(
        f"{name} is not a folder, and no tokenizer of that name came from the Hugging Face hub ({cause})\n"
        "Check the name and the connection, or give a folder with tokenizer.json or vocab.txt."
    )
