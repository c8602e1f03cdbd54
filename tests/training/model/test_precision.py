"""What --precision auto chooses on a CPU, and that a wide encoder predicts the same once it is prepacked."""

import copy

import pytest
import torch
import transformers

import cagbert
from tests.support import read_json
from training import precision
from training.model.devices import Machine
from training.model.prepacking import prepack

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("has_instructions", "width", "asked", "expected"),
    [
        (True, 768, "auto", torch.bfloat16),
        (True, 128, "auto", torch.float32),
        (False, 768, "auto", torch.float32),
        (True, 768, "float32", torch.float32),
        (False, 128, "bfloat16", torch.bfloat16),
    ],
)
def test_auto_takes_bfloat16_only_where_it_is_faster(monkeypatch, has_instructions, width, asked, expected):
    monkeypatch.setattr(precision, "_instructions", lambda: {"avx512_bf16" if has_instructions else "avx2"})
    assert Machine(CPU, chosen_precision=asked).for_width(width).precision == expected


@pytest.mark.parametrize("family", ["bert", "albert", "roberta", "distilbert", "electra"])
@pytest.mark.parametrize(("asked", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.1)])
def test_a_prepacked_encoder_gives_the_same_states(family, asked, tolerance):
    sizes = {"hidden_size": 256, "num_hidden_layers": 1, "num_attention_heads": 4, "vocab_size": 50}
    torch.manual_seed(0)
    encoder = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(family, **sizes)).eval()
    packed = copy.deepcopy(encoder)
    machine = Machine(CPU, chosen_precision=asked)
    prepack(packed, machine)
    if len(list(packed.parameters())) == len(list(encoder.parameters())):
        pytest.skip("this processor has no oneDNN for that precision")
    tokens = torch.randint(5, 50, (3, 17))
    with torch.no_grad():
        expected = encoder(tokens).last_hidden_state
        with machine.autocast():
            found = packed(tokens).last_hidden_state
    assert (found - expected).abs().max() < tolerance


@pytest.mark.slow
def test_a_corpus_is_predicted_anew_in_another_precision(run_for, tmp_path):
    def parts(**options):
        cagbert.predict(run_for("single"), [{"text": "去泰山"}], output_dir=tmp_path / "parts", **options)
        return [part["path"] for part in read_json(tmp_path / "parts/manifest.json")["files"]]

    assert parts() == parts(precision="float32") != parts(precision="bfloat16")
