"""What K-BERT's users bring: its flags, and checkpoints in UER's layout."""

import json

import pytest
import torch
import transformers

from cagbert.__main__ import main
from tests.support import call, refused, succeed, write
from training import from_uer

WIDTH = 8


@pytest.mark.parametrize("command", [["train"], ["inject"], []])
def test_its_flags_get_ours(command):
    result = call(main, *command, "--pretrained_model_path", "google_model.bin", "--kg_name=CnDbpedia")
    refused(result, "K-BERT's flags", "for --pretrained_model_path, train has --model")
    assert not command or "for --kg_name, inject has --kg" in result.err


def uer_weights(tokens):
    """Random weights, under the names that K-BERT's own model gives its state."""
    layer = "encoder.transformer.0"
    linear = {
        f"{layer}.self_attn.{name}": (WIDTH, WIDTH)
        for name in ("final_linear", *(f"linear_layers.{n}" for n in range(3)))
    }
    linear |= {f"{layer}.feed_forward.linear_1": (16, WIDTH), f"{layer}.feed_forward.linear_2": (WIDTH, 16)}
    tables = {"word": tokens, "position": 512, "segment": 3}
    shapes = {f"embedding.{name}_embedding.weight": (rows, WIDTH) for name, rows in tables.items()}
    for name, shape in linear.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    for name in ("embedding.layer_norm", f"{layer}.layer_norm_1", f"{layer}.layer_norm_2"):
        shapes |= {f"{name}.gamma": (WIDTH,), f"{name}.beta": (WIDTH,)}
    return {name: torch.randn(shape) for name, shape in shapes.items()}


@pytest.mark.slow
@pytest.mark.parametrize("is_zip", [True, False])
def test_a_checkpoint_is_named_and_converts_into_an_encoder_that_trains(fit, vocabulary, tmp_path, out, is_zip):
    weights = uer_weights(len((vocabulary / "vocab.txt").read_text("utf-8").splitlines()))
    checkpoint = tmp_path / "google_model.bin"
    torch.save(weights, checkpoint, _use_new_zipfile_serialization=is_zip)
    for model in (checkpoint, tmp_path):
        refused(fit.attempt("--model", model), "UER's layout", "python -m training.from_uer")

    sizes = {"hidden_size": WIDTH, "feedforward_size": 16, "heads_num": 2, "layers_num": 2}
    flags = [checkpoint, "--config", tmp_path / "config.json", "--vocab", vocabulary / "vocab.txt", "--output", out]
    write(tmp_path / "config.json", json.dumps(sizes))
    refused(call(from_uer.main, *flags), "belong together")
    write(tmp_path / "config.json", json.dumps(sizes | {"layers_num": 1}))
    succeed(from_uer.main, *flags)
    fit("--model", out)

    summed = sum(
        weights[f"embedding.{name}_embedding.weight"][row]
        for name, row in (("word", 7), ("position", 0), ("segment", 1))
    )
    as_in_uer = (
        weights["embedding.layer_norm.gamma"] * (summed - summed.mean()) / summed.std()
        + weights["embedding.layer_norm.beta"]
    )
    ours = transformers.AutoModel.from_pretrained(out).embeddings(torch.tensor([[7]]))[0, 0]
    assert ours.tolist() == pytest.approx(as_in_uer.tolist(), abs=1e-4)
