"""Loading a tokenizer by hub name or from a folder, if possible without transformers, which imports torch."""

import contextlib
import os
from importlib.util import find_spec
from pathlib import Path

from tokenizers import Tokenizer
from tokenizers.implementations import BertWordPieceTokenizer
from tokenizers.normalizers import BertNormalizer

from kg.errors import InputError
from pipeline.support import console

_FILES = ("tokenizer.json", "vocab.txt")


def canonical_name(name: str) -> str:
    """A hub name as it is, and a folder's path as it holds from any working folder."""
    return os.path.abspath(name) if os.path.exists(name) else name


def refuse_uer_checkpoint(name: str) -> None:
    """Refuse a file of weights, or a folder of them, in UER's layout. Its first key is among the file's first bytes."""
    for path in [Path(name), *sorted(Path(name).glob("*.bin"))]:
        if not path.is_file():
            continue
        with path.open("rb") as file:
            if b"embedding.word_embedding.weight" not in file.read(4096):
                continue
        flags = ["--config", "google_config.json", "--vocab", "google_vocab.txt", "--output", "encoder"]
        raise InputError(
            f"{path} is a checkpoint in UER's layout, as K-BERT's are. Convert it with its config and its vocabulary:\n"
            f"{console.command('training.from_uer', str(path), *flags)}\nThen give inject --tokenizer encoder."
        )


def load_tokenizer(name: str) -> Tokenizer:
    """The tokenizer as the shards use it: no padding or truncation, and lowercasing if it knows no capitals."""
    refuse_uer_checkpoint(name)
    path = _find_file(name)
    try:
        if path is None:
            tokenizer = _convert(name)
        elif path.suffix == ".txt":
            # Chinese ALBERT has only this file, which is BERT's whatever the model's type.
            tokenizer = Tokenizer.from_str(BertWordPieceTokenizer(str(path), lowercase=False).to_str())
        else:
            tokenizer = Tokenizer.from_file(str(path))
    except InputError:
        raise
    except Exception as error:  # tokenizers raises plain Exceptions.
        cause = console.shorten(" ".join(str(error).split()), 200)
        raise InputError(f"{path or name} is not a usable tokenizer ({cause}).\nCheck --tokenizer.") from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    # bert-base-chinese doesn't lowercase, yet has no capitals: iPhone and DVD would become [UNK].
    if isinstance(tokenizer.normalizer, BertNormalizer) and not _has_capitals(tokenizer.get_vocab(False)):
        tokenizer.normalizer.lowercase = True
    return tokenizer


def _has_capitals(vocabulary: dict[str, int]) -> bool:
    return any(token.isascii() and token.isalpha() and not token.islower() for token in vocabulary)


def _convert(name: str) -> Tokenizer:
    """Have transformers convert a SentencePiece model, as DeBERTa has, or vocab.json and merges.txt."""
    if not find_spec("transformers"):
        raise InputError(
            f"{name} has neither {' nor '.join(_FILES)}, and converting other files needs transformers.\n"
            "In a checkout of cagbert, run: pip install '.[train]'"
        )
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False).backend_tokenizer
    # Where there is no vocabulary, transformers makes up one of little more than the special tokens.
    if tokenizer.get_vocab_size() < 2 * len(tokenizer.get_added_tokens_decoder()):
        raise ValueError("it has no vocabulary")
    return tokenizer


def _find_file(name: str) -> Path | None:
    """The file to load, or None if the model has neither of those that `tokenizers` reads."""
    if os.path.isfile(name):
        return Path(name)
    if os.path.isdir(name):
        return _find_in_folder(name)
    # The cache comes first: a nightly job shouldn't wait for the hub, or change its tokens with it.
    return _find_in_cache(name) or _download(name)


def _find_in_folder(folder: str) -> Path | None:
    for file in _FILES:
        if Path(folder, file).is_file():
            return Path(folder, file)
    if any(Path(folder).glob("*.model")) or Path(folder, "vocab.json").is_file():
        return None
    raise InputError(f"{folder} has neither {' nor '.join(_FILES)}.\nGive the folder of an encoder.")


def _find_in_cache(name: str) -> Path | None:
    """The model's tokenizer.json in the hub's cache, if it is there.

    The cache's documented layout is read directly, since importing the hub's client takes a third of a rerun's time.
    """
    import huggingface_hub.constants

    model = Path(huggingface_hub.constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}")
    with contextlib.suppress(OSError):
        revision = (model / "refs/main").read_text().strip()
        path = model / "snapshots" / revision / "tokenizer.json"
        if path.is_file():
            return path
    return None


def _download(name: str) -> Path | None:
    import huggingface_hub
    from huggingface_hub.errors import RemoteEntryNotFoundError

    for file in _FILES:
        try:
            return Path(huggingface_hub.hf_hub_download(name, file))
        except Exception as error:  # The hub's and its HTTP client's errors share no other base.
            cause = str(error).splitlines()[0]
            lacks_file = isinstance(error, RemoteEntryNotFoundError)
    if lacks_file:
        return None
    raise InputError(
        f"{name} is not a folder, and no tokenizer of that name came from the Hugging Face hub ({cause})\n"
        "Check the name and the connection, or give a folder with tokenizer.json or vocab.txt."
    )
