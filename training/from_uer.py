"""Convert a BERT checkpoint in UER's layout, as K-BERT's google_model.bin is, into a folder for --model."""

import json
import re
import shutil
import sys
from pathlib import Path

from kg.errors import InputError
from pipeline.storage import folders
from pipeline.support import cli, console

# The parts of UER's names that transformers spells otherwise.
_RENAMED = {
    r"^embedding\.word_embedding": "embeddings.word_embeddings",
    r"^embedding\.position_embedding": "embeddings.position_embeddings",
    r"^embedding\.segment_embedding": "embeddings.token_type_embeddings",
    r"^embedding\.layer_norm": "embeddings.LayerNorm",
    r"^encoder\.transformer": "encoder.layer",
    r"self_attn\.linear_layers\.0": "attention.self.query",
    r"self_attn\.linear_layers\.1": "attention.self.key",
    r"self_attn\.linear_layers\.2": "attention.self.value",
    r"self_attn\.final_linear": "attention.output.dense",
    r"layer_norm_1": "attention.output.LayerNorm",
    r"feed_forward\.linear_1": "intermediate.dense",
    r"feed_forward\.linear_2": "output.dense",
    r"layer_norm_2": "output.LayerNorm",
    r"^target\.nsp_linear_1": "pooler.dense",
    r"gamma$": "weight",
    r"beta$": "bias",
}
_WORDS = "embeddings.word_embeddings.weight"
_TYPES = "embeddings.token_type_embeddings.weight"


@cli.command
def main(argv: list[str]) -> None:
    example = "models/google_model.bin --config models/google_config.json --vocab models/google_vocab.txt --output bert"
    parser = cli.Parser("training.from_uer", __doc__, example)
    parser.add_argument("checkpoint", type=Path, help="Convert this file, which is K-BERT's --pretrained_model_path.")
    parser.add_argument("--config", type=Path, required=True, help="Take the sizes from this --config_path.")
    parser.add_argument("--vocab", type=Path, required=True, help="Take the tokens from this --vocab_path.")
    parser.add_argument("--output", type=Path, required=True, help="Write the encoder to this new folder.")
    given = parser.parse_all(argv)
    convert(given.checkpoint, given.config, given.vocab, given.output)
    print(console.printable(f"Encoder    {given.output}\nNext       Give it to inject as --tokenizer."))


def convert(checkpoint: Path, config: Path, vocabulary: Path, output: Path) -> None:
    import torch
    import transformers

    folders.check_owned(str(output), "--output", lambda name: False)
    transformers.logging.disable_progress_bar()
    try:
        weights = {_renamed(key): value for key, value in torch.load(checkpoint, "cpu", weights_only=True).items()}
        sizes = json.loads(config.read_bytes())
        bert = transformers.BertConfig(
            vocab_size=len(weights[_WORDS]),
            hidden_size=sizes["hidden_size"],
            intermediate_size=sizes["feedforward_size"],
            num_attention_heads=sizes["heads_num"],
            num_hidden_layers=sizes["layers_num"],
        )
        weights[_TYPES] = weights[_TYPES][1:]  # UER's first segment is for padding.
        for key in weights:
            if key.endswith("LayerNorm.weight"):  # UER's norm divides the squares by one less than their number.
                weights[key] = weights[key] * (1 - 1 / bert.hidden_size) ** 0.5
        model = transformers.BertModel(bert)
        missing = [key for key in model.load_state_dict(weights, strict=False).missing_keys if "pooler" not in key]
        if missing:
            raise KeyError(missing[0])
    except Exception as error:  # torch, pickle and json share no other base.
        cause = console.shorten(" ".join(f"{type(error).__name__}: {error}".split()), 200)
        raise InputError(
            f"{checkpoint} and {config} are not the weights and the config of a BERT in K-BERT's layout ({cause}).\n"
            "Check that they belong together. Later releases of UER have a script of their own for converting."
        ) from error
    if not vocabulary.is_file():
        raise InputError(f"{vocabulary} does not exist.\nCheck --vocab.")
    model.save_pretrained(output)
    shutil.copyfile(vocabulary, output / "vocab.txt")


def _renamed(key: str) -> str:
    for pattern, name in _RENAMED.items():
        key = re.sub(pattern, name, key)
    return key


if __name__ == "__main__":
    sys.exit(main())
