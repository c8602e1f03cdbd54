"""Choosing a device. Cards are simulated here; the tests that need a real one are in test_train.py."""

import functools
import os

import pytest
import torch
import transformers

from kg.errors import CagbertError, InputError
from pipeline.support import process
from tests.support import refused, write
from training.model.classifier import Classifier, build_model
from training.model.devices import choose_device
from training.predictor import Predictor
from training.settings import TrainingSettings
from training.tasks.registry import task_for


@pytest.fixture
def cards(monkeypatch, tmp_path):
    """`cards(count, capability)` are what torch sees, on a machine whose driver lists a card."""
    write(tmp_path / "bin/nvidia-smi", "#!/bin/sh\necho 'Tesla V100, 535.1'\n").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def cards(count, capability=(9, 0)):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: count > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90", "sm_120"] * (count > 0))
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)

    yield cards
    torch.backends.cuda.enable_cudnn_sdp(True)


@pytest.mark.parametrize(("count", "capability"), [(0, None), (1, (7, 0))])
def test_a_card_that_torch_cannot_use_is_named(cards, capsys, monkeypatch, count, capability):
    cards(count, capability)
    assert choose_device("auto").type == "cpu"
    assert "Tesla V100 with driver 535.1" in capsys.readouterr().err
    with pytest.raises(InputError, match="Tesla V100"):
        choose_device("cuda")
    choose_device("cpu")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    choose_device("auto")
    assert not capsys.readouterr().err


def test_each_process_gets_a_card_of_its_own_without_cudnn_attention(cards, monkeypatch):
    cards(4)
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert [choose_device(name).index for name in ("auto", "cuda", "cuda:0", "cuda:2")] == [1, 1, 1, 3]
    assert not torch.backends.cuda.cudnn_sdp_enabled()
    with pytest.raises(InputError, match="one process for each card"):
        choose_device("cuda:3")


@pytest.mark.slow
def test_mps_is_taken_where_there_is_one(fit, monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    refused(fit.attempt("--device", "mps"), "no Apple GPU")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert choose_device("mps").type == "mps"


@pytest.mark.slow
def test_training_starts_by_naming_its_device_and_precision(fit):
    first = fit("--precision", "bfloat16").err.splitlines()[0]
    assert first.startswith("Device cpu") and first.endswith("in bfloat16")


def on_a_card(*_, **__):
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")


@pytest.mark.slow
@pytest.mark.parametrize("forward", [on_a_card, lambda *_, **__: torch.empty(1 << 60, dtype=torch.uint8)])
def test_out_of_memory_names_the_flags_to_change(fit, run, monkeypatch, forward):
    fit()
    monkeypatch.setattr(Classifier, "forward", forward)
    result = fit.attempt("--overwrite")
    assert (result.status, "--batch-size and double --gradient-accumulation" in result.err) == (1, True)
    with pytest.raises(CagbertError, match="Out of memory"):
        Predictor(run).predict(["泰山"])


@pytest.mark.parametrize("family", ["bert", "electra"])  # An encoder alone, and one that is loaded with its head.
def test_no_model_asks_the_hub_for_kernels(tmp_path, monkeypatch, family):
    """On a GPU, transformers would fetch native code at the first step."""
    shape = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "vocab_size": 9}
    transformers.AutoModel.from_config(transformers.AutoConfig.for_model(family, **shape)).save_pretrained(tmp_path)
    asked, settings = [], TrainingSettings()
    monkeypatch.setattr(transformers.PreTrainedModel, "set_use_kernels", lambda _, use, *rest: asked.append(use))
    build_model(str(tmp_path), task_for("single", ["a", "b"]), settings, settings.view)
    assert asked == [False]


@pytest.mark.slow
@pytest.mark.parametrize(("variable", "expected"), [("", 1), ("3", 3)])
def test_threads_keep_within_a_quota_unless_the_user_set_them(fit, run, monkeypatch, request, variable, expected):
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(3)
    monkeypatch.setattr(process, "usable_cores", lambda: 1)
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    monkeypatch.delenv("MKL_NUM_THREADS", raising=False)
    seen, forward = set(), Classifier.forward
    monkeypatch.setattr(Classifier, "forward", lambda *a, **k: seen.add(torch.get_num_threads()) or forward(*a, **k))
    fit("--max-train-rows", 8)
    Predictor(run).predict(["泰山"])
    assert (seen, torch.get_num_threads()) == ({expected}, 3)
