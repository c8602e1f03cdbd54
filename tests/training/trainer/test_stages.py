"""A recipe of two stages, with another head in each."""

from dataclasses import replace

import pytest
import torch

from tests.support import read_json
from tests.training.support import weights
from training.model.classifier import Classifier
from training.model.devices import Machine
from training.trainer import fine_tuning, loop
from training.trainer.fit import TrainingJob, fit

pytestmark = pytest.mark.slow


def in_two_stages(shards, output):
    recipe = fine_tuning.recipe(str(shards), {"epochs": 2, "max_train_rows": 16, "max_eval_rows": 8})

    def stages(cache, machine):
        [last] = recipe.stages(cache, machine)
        model, schedule = last.model, last.schedule._replace(epochs=1, steps_per_epoch=3)
        with_gru = replace(recipe.settings, head="bigru", gru_size=4)
        model.encoder.pooler.requires_grad_(False)
        yield last._replace(
            model=Classifier(model.encoder, model.task, with_gru, model.view), schedule=schedule, dev=None
        )
        model.encoder.pooler.requires_grad_(True)
        yield last

    return TrainingJob(replace(recipe, stages=stages), output, checkpoint_steps=1)


@pytest.mark.parametrize("dies_in", ["bigru", "linear"])
def test_a_later_stage_builds_on_an_earlier_one_and_either_resumes(example_shards, tmp_path, monkeypatch, dies_in):
    machine, take, taken = Machine(torch.device("cpu")), loop.Stepper.take, []
    whole, killed = (in_two_stages(example_shards, tmp_path / name) for name in ("whole", "killed"))
    fit(whole, machine)

    def take_or_die(stepper, step):
        taken.append(("bigru" if stepper.schedule.epochs == 1 else "linear", step.number))
        return 1 / 0 if taken[-1] == (dies_in, 2) and taken.count(taken[-1]) == 1 else take(stepper, step)

    monkeypatch.setattr(loop.Stepper, "take", take_or_die)
    with pytest.raises(ZeroDivisionError):
        fit(killed, machine)
    fit(killed, machine)
    assert len(taken) == 3 + 4 + 1  # Only the step that died is taken twice.
    torch.testing.assert_close(weights(killed.output), weights(whole.output), rtol=0, atol=0)
    assert read_json(killed.output / "metrics.json")["train"]["steps"] == 4

    one_stage = fine_tuning.recipe(str(example_shards), whole.recipe.given)
    fit(TrainingJob(one_stage, tmp_path / "alone"), machine)
    assert not weights(tmp_path / "alone")["bert.pooler.dense.weight"].equal(
        weights(whole.output)["bert.pooler.dense.weight"]
    )
