"""Training and predicting on a real CUDA card."""

import pytest
import torch

from tests.support import shard_rows
from tests.training.model.test_families import encoder_of, shards_of  # noqa: F401
from tests.training.support import TASKS, main_score, scores
from training.model.devices import Machine, choose_device
from training.model.families import FAMILIES
from training.predictor import Predictor
from training.trainer import fine_tuning, loop

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")]


@pytest.mark.parametrize(("view", "head"), [("append", "linear"), ("kbert", "bigru")])
@pytest.mark.parametrize("has_bf16", [True, False])
def test_a_gpu_learns_in_mixed_precision(fit, run, only_the_graph_knows, monkeypatch, view, head, has_bf16):
    if not has_bf16:
        monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: False)
    result = fit(
        "--shards", only_the_graph_knows, "--device", "cuda", "--knowledge", view, "--head", head, "--epochs", 8
    )
    assert (result.status, scores(run)["test"]["accuracy"] > 0.9) == (0, True)


def test_a_step_never_waits_for_the_gpu(fit, monkeypatch):
    take = loop.Stepper.take

    def strict(stepper, step):
        torch.cuda.set_sync_debug_mode("error" if step.number else "default")
        try:
            return take(stepper, step)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(loop.Stepper, "take", strict)
    fit("--device", "cuda")


@pytest.mark.parametrize("task", TASKS)
def test_a_card_trains_a_run_that_gives_the_same_answers_on_the_cpu(run_for, shards_for, task):
    run = run_for(task, "--device", "cuda")
    rows = shard_rows(shards_for(task), "test")
    texts = [(row["text_a"], row["text_b"]) if row["text_b"] else row["text_a"] for row in rows]
    on_cpu, on_card = (Predictor(run, device=device).predict(texts) for device in ("cpu", "cuda"))
    assert main_score(run) > 0.9
    for expected, found in zip(on_cpu, on_card, strict=True):
        if task == "ner":
            assert [entity["type"] for entity in found["label"]] == [entity["type"] for entity in expected["label"]]
        elif task == "regression":
            assert found["label"] == pytest.approx(expected["label"], rel=0.01)
        else:
            assert found["label"] == expected["label"]


def losses(shards, cache, given, replays):
    """Of twelve steps, in float32."""
    machine = Machine(choose_device("cuda"), chosen_precision="float32")
    given = {"recipe": "paper", "batch_size": 7, "learning_rate": 3e-3, "epochs": 2} | given
    stepper = loop.Stepper(next(fine_tuning.recipe(str(shards), given).stages(cache, machine)), machine)
    stepper.model.train()
    replayer = stepper._logits
    if not replays:
        stepper._logits = replayer._forward
    found = [stepper.take(stepper.prepare(number)).item() for number in range(12)]
    assert bool(replayer._recordings) == replays
    return found


@pytest.mark.parametrize(
    ("family", "task", "given"),
    [
        *((name, task, {}) for name, family in FAMILIES.items() if family.packs for task in ("pair", "ner")),
        ("bert", "single", {"knowledge": "kbert", "head": "bigru"}),
        ("bert", "pair", {"knowledge": "marks", "gradient_accumulation": 3, "freeze_embeddings": True}),
    ],
)
def test_replayed_steps_equal_plain_ones_dropout_included(shards_of, tmp_path, family, task, given):  # noqa: F811
    replayed, plain = (losses(shards_of(family, task), tmp_path, given, replays) for replays in (True, False))
    assert replayed == pytest.approx(plain, rel=2e-3)
