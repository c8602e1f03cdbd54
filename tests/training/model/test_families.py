"""Tiny random encoders of each family, with tokenizers of the kinds that they are published with."""

import functools
import json
import shutil
import string

import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from pipeline import inject
from pipeline.shards import read_manifest
from tests.support import call, read_json, refused, shard_rows, succeed, write
from tests.training.support import main_score, weights
from training import compare, distill, export, runs, train
from training.data.packing import cuts_by_length, pack
from training.data.splits import read_sample
from training.data.views import in_order
from training.model.classifier import build_model
from training.model.devices import Machine
from training.model.families import FAMILIES
from training.predictor import Predictor
from training.settings import TrainingSettings
from training.tasks.registry import task_for

pytestmark = pytest.mark.slow

SHAPE = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "initializer_range": 0.1}
WIDE = {"intermediate_size": 64}
AS_ROBERTA = {**WIDE, "max_position_embeddings": 258, "pad_token_id": 1}
SPECIAL = {"pad_token_id": 1, "bos_token_id": 0, "cls_token_id": 0, "eos_token_id": 2, "sep_token_id": 2}
RELATIVE = {"relative_attention": True, "position_biased_input": False, "pos_att_type": ["p2c", "c2p"]}
# Each one's kind of tokenizer, and the rest of its config. mpnet stands for the families that the product doesn't know.
KINDS = {
    "bert": ("wordpiece", WIDE),
    "albert": ("wordpiece", {**WIDE, "embedding_size": 16}),
    "electra": ("wordpiece", {**WIDE, "embedding_size": 16}),
    "ernie": ("wordpiece", {**WIDE, "use_task_id": True, "type_vocab_size": 4}),
    "distilbert": ("wordpiece", {"hidden_dim": 64}),
    "roberta": ("bytes", {**AS_ROBERTA, "type_vocab_size": 1}),
    "xlm-roberta": ("pieces", {**AS_ROBERTA, "type_vocab_size": 1}),
    "deberta-v2": ("pieces", {**WIDE, **RELATIVE, "position_buckets": 8, "pooler_hidden_size": 32, "pad_token_id": 1}),
    "modernbert": ("bytes", {**WIDE, **SPECIAL, "local_attention": 8, "classifier_pooling": "mean"}),
    "mpnet": ("pieces", AS_ROBERTA),
}
FLAGS = ["--device", "cpu", "--recipe", "paper", "--batch-size", 24, "--learning-rate", 3e-3, "--layers", 2]


def write_tokenizer(kind, folder, vocabulary):
    """Returns the vocabulary's size."""
    special = ["<s>", "<pad>", "</s>", "<unk>"]
    if kind == "wordpiece":
        shutil.copy(vocabulary / "vocab.txt", folder)
        return len((vocabulary / "vocab.txt").read_text("utf-8").splitlines())
    if kind == "bytes":
        tokens = [*special, *sorted(pre_tokenizers.ByteLevel.alphabet()), "Ġn"]
        tokenizer = Tokenizer(models.BPE({token: number for number, token in enumerate(tokens)}, [("Ġ", "n")]))
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    else:
        tokens = [*special, "▁", "▁n", "类别", *string.ascii_lowercase, *string.digits, *"去玩好山水。."]
        tokenizer = Tokenizer(models.Unigram([(token, -1.0) for token in tokens], 3))
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.add_special_tokens(special)
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), trim_offsets=False)
    tokenizer.save(str(folder / "tokenizer.json"))
    return len(tokens)


@pytest.fixture
def encoder_of(made_once, vocabulary):
    def make(family, folder):
        kind, rest = KINDS[family]
        folder.mkdir(exist_ok=True)
        size = write_tokenizer(kind, folder, vocabulary)
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(family, vocab_size=size, **SHAPE, **rest)
        transformers.AutoModel.from_config(config).save_pretrained(folder)

    return lambda family: made_once(f"family-{family}", functools.partial(make, family))


@pytest.fixture
def shards_of(made_once, shards_for, encoder_of):
    def shards_of(family, task):
        source = shards_for(task).parent
        flags = ["--store", source / "store", "--input", source / task, "--tokenizer", encoder_of(family)]
        return made_once(f"family-{family}-{task}", lambda folder: succeed(inject.main, *flags, "--output", folder))

    return shards_of


@pytest.fixture
def run_of(made_once, shards_of):
    def run_of(family):
        flags = ["--shards", shards_of(family, "pair"), *FLAGS, "--epochs", 8, "--dropout", 0]
        return made_once(f"family-{family}-run", lambda folder: succeed(train.main, *flags, "--output", folder))

    return run_of


def pairs(rows):
    return [(row["text_a"], row["text_b"]) for row in rows]


def test_every_registered_family_is_tested():
    assert KINDS.keys() - FAMILIES.keys() == {"mpnet"} and FAMILIES.keys() <= KINDS.keys()


@pytest.mark.parametrize("family", KINDS)
@pytest.mark.parametrize(("task", "head"), [("single", "linear"), ("single", "bigru"), ("ner", "linear")])
def test_a_batch_equals_its_rows_given_alone_to_the_plain_encoder(encoder_of, family, task, head):
    settings, chooser = TrainingSettings(head=head), np.random.default_rng(0)
    model = build_model(str(encoder_of(family)), task_for(task, ["a", "b", "c"]), settings, settings.view).eval()
    sequences = [in_order(chooser.integers(4, 40, n), np.zeros(n, int), n - 2) for n in (30, 50, 7, 60, 12, 31, 5)]

    def tensors(batch):
        return {name: torch.from_numpy(array) for name, array in pack(batch, 8, model.family.packs).items()}

    def gradients(outputs):
        learnt = [parameter for parameter in model.parameters() if parameter.requires_grad]
        return torch.autograd.grad(sum(output.square().sum() for output in outputs), learnt)  # DDP needs them all.

    batch = tensors(sequences)
    assert (len(batch["sequence"]) < len(sequences)) == model.family.packs
    states = model.encoder(**model.encoder_inputs(batch)).last_hidden_state
    for number, sequence in enumerate(sequences, 1):
        plain = model.encoder(torch.tensor(sequence.ids[None])).last_hidden_state[0]
        torch.testing.assert_close(states[batch["sequence"] == number], plain, atol=2e-5, rtol=0)
    alone = [model(tensors([sequence]))[0] for sequence in sequences]
    together = [output[: len(single)] for output, single in zip(model(batch), alone, strict=True)]
    torch.testing.assert_close(together, alone, atol=2e-5, rtol=0)
    torch.testing.assert_close(gradients(together), gradients(alone), atol=5e-3, rtol=1e-3)


@pytest.mark.parametrize("family", KINDS)
def test_a_run_learns_from_facts_and_loads_with_plain_transformers(run_of, shards_of, family):
    run, rows = run_of(family), shard_rows(shards_of(family, "pair"), "test")[:8]
    assert main_score(run) > 0.95
    model, report = transformers.AutoModelForSequenceClassification.from_pretrained(run, output_loading_info=True)
    assert (report["missing_keys"], report["unexpected_keys"]) == (set(), set())
    assert model.config.architectures == [type(model).__name__]
    tokenizer = transformers.AutoTokenizer.from_pretrained(run)
    padded = tokenizer.pad([{name: row[name] for name in tokenizer.model_input_names[:-1]} for row in rows])
    logits = model(**{name: torch.tensor(values) for name, values in padded.items()}).logits
    for row, scores, ours in zip(rows, logits.softmax(-1).tolist(), Predictor(run).predict(pairs(rows)), strict=True):
        assert ours["scores"] == pytest.approx(dict(zip(model.config.id2label.values(), scores, strict=True)), abs=1e-5)
        assert tokenizer(row["text_a"], row["text_b"])["input_ids"] == row["input_ids"][: row["text_length"]]


@pytest.mark.parametrize("family", [name for name in KINDS if name not in ("bert", "albert", "mpnet")])
def test_a_run_exports_and_teaches(run_of, shards_of, run, family):
    teacher, shards = run_of(family), shards_of(family, "pair")
    succeed(export.main, "--run", teacher)
    assert read_json(teacher / "exports/latest.json")["checked"]["max_error"] < 1e-4
    flags = ["--device", "cpu", "--epochs", 4, "--batch-size", 16, "--head", "linear"]
    succeed(distill.main, "--teacher", teacher, "--shards", shards, "--output", run, *flags)
    assert main_score(run) > 0.9


@pytest.mark.parametrize("family", KINDS)
def test_a_pairs_marks_tell_its_two_texts_apart(shards_of, run, family):
    shards = shards_of(family, "pair")
    succeed(train.main, "--shards", shards, "--output", run, *FLAGS, "--epochs", 1, "--knowledge", "overlap")
    predictor = Predictor(run)
    assert len(predictor.predict([("好", "去玩")])) == 1
    rows = read_sample(str(shards), read_manifest(str(shards)), "test", 1)
    [sequence], _ = runs.read_run(run).examples(rows).take(np.arange(1))
    sides = [(line - 1) % 2 for line in sequence.values["marks"][:, 0] if line]
    tokenizer = Tokenizer.from_file(str(shards / "tokenizer.json"))
    lengths = [len(tokenizer.encode(rows[name][0].as_py(), add_special_tokens=False)) for name in ("text_a", "text_b")]
    assert sides == [0] * lengths[0] + [1] * lengths[1]


@pytest.mark.parametrize("family", ["roberta", "modernbert"])
def test_entities_have_no_leading_space(shards_of, run, family):
    shards, flags = shards_of(family, "ner"), ["--knowledge", "marks", "--view-learning-rate", 0.01, "--epochs", 4]
    assert "can't be learnt" not in succeed(train.main, "--shards", shards, "--output", run, *FLAGS, *flags).err
    name = shard_rows(shards, "test")[0]["text_a"][1:-1]
    assert [entity["text"] for entity in Predictor(run).predict([f"去 {name} 玩"])[0]["label"]] == [name]
    assert not transformers.AutoModelForTokenClassification.from_pretrained(run, output_loading_info=True)[1][
        "missing_keys"
    ]


def as_the_card_says(run):
    """Runs the model card's code for transformers, and returns the value of its last line."""
    code = (run / "README.md").read_text("utf-8").split("```python\n")[-1].split("\n```")[0]
    before, last_line = code.replace("THIS FOLDER", str(run)).rsplit("\n", 1)
    names = {}
    exec(before, names)
    return eval(last_line, names)


@pytest.mark.parametrize("family", KINDS)
def test_the_first_stage_teaches_the_graphs_names_to_a_model_that_transformers_runs(
    encoder_of, tmp_path, out, run, family
):
    """With no labelled row, and a plain model, so the encoder alone finds them."""
    names = [f"n{number}" for number in range(10, 40)]
    graph = write(tmp_path / "graph.spo", [(name, "type", "hill") for name in names])
    texts = [gap.join([*"去" * (1 + place), name, "玩"]) for name in names for place in range(3) for gap in (" ", "")]
    flags = ["--kg", graph, "--store", tmp_path / "store", "--tokenizer", encoder_of(family), "--output", out]
    succeed(inject.main, *flags, "--unlabelled", write(tmp_path / "raw.txt", "\n".join(texts * 3)))
    flags = ["--kind-labels", "hill=HILL", "--knowledge", "none", "--unlabelled-tokens", 15_000, "--layers", 1]
    succeed(train.main, "--shards", out, "--output", run, "--device", "cpu", "--learning-rate", 5e-3, *flags)
    ours, theirs = Predictor(run), as_the_card_says(run)
    for text in ("去 去 n25 玩", "去去n25玩"):
        assert [entity["text"] for entity in ours.predict([text])[0]["label"]] == ["n25"]
        assert [text[entity["start"] : entity["end"]] for entity in theirs(text)] == ["n25"]


def test_a_tree_is_refused_or_left_out_where_it_cannot_be_expressed(shards_of, run, out):
    flags = ["--shards", shards_of("modernbert", "pair"), *FLAGS, "--epochs", 1, "--max-train-rows", 24]
    refused(call(train.main, *flags, "--output", run, "--knowledge", "kbert"), "modernbert", "no absolute positions")
    refused(call(compare.main, *flags, "--output", out, "--views", "kbert"), "no absolute positions")
    assert not (out / "runs").exists()
    assert "It is left out" in succeed(compare.main, *flags, "--output", out, "--seeds", 1).err
    all_but_kbert = ["none", "overlap", "append", "cag", "marks", "shuffled", "shuffled_marks"]
    assert list(read_json(out / "comparison.json")["views"]) == all_but_kbert


def test_positions_that_start_at_two_shorten_the_longest_row(shards_for, encoder_of, out, run):
    source = shards_for("pair").parent
    flags = ["--store", source / "store", "--input", source / "pair", "--tokenizer", encoder_of("roberta")]
    succeed(inject.main, *flags, "--output", out, "--max-length", 257)
    refused(call(train.main, "--shards", out, "--output", run), "--max-length 256")


def test_sorting_a_batch_into_parts_changes_no_weight(shards_of, tmp_path, monkeypatch):
    flags = ["--shards", shards_of("modernbert", "pair"), *FLAGS, "--epochs", 1, "--dropout", 0, "--max-train-rows", 72]
    for name, cost in (("whole", 10**6), ("parts", 1)):
        monkeypatch.setattr(Machine, "pass_cost", cost)
        succeed(train.main, *flags, "--output", tmp_path / name)
    whole, parts = (weights(tmp_path / name)["classifier.weight"] for name in ("whole", "parts"))
    torch.testing.assert_close(whole, parts, atol=1e-5, rtol=0)
    assert not torch.equal(whole, parts)
    assert cuts_by_length(np.array([5, 6, 7, 50, 52, 200]), 96) == [3, 5]


@pytest.fixture
def chinese_albert(encoder_of, tmp_path):
    """As they are published, with random weights: BERT's vocab.txt, and a pickle with the pretraining heads."""
    folder = shutil.copytree(encoder_of("albert"), tmp_path / "albert")
    torch.save(transformers.AlbertForPreTraining.from_pretrained(folder).state_dict(), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    return folder


def test_a_bin_trains_as_its_safetensors_do(fit, run, out, chinese_albert, encoder_of):
    fit("--model", chinese_albert, "--head", "bigru", "--learning-rate", 0)
    expected = {key: value for key, value in weights(encoder_of("albert")).items() if "pooler" not in key}
    torch.testing.assert_close(weights(run), expected, atol=0, rtol=0)
    assert not list(run.glob("*.bin"))


def test_no_code_of_a_models_own_is_run(fit, chinese_albert, tmp_path):
    class Touching:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    config = read_json(chinese_albert / "config.json")
    (chinese_albert / "own.py").write_text(f"open({str(tmp_path / 'touched')!r}, 'w')")
    own = {"auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}, "attn_implementation": "own/kernel"}
    (chinese_albert / "config.json").write_text(json.dumps(config | own | {"model_type": "own"}))
    refused(fit.attempt("--model", chinese_albert), "own code")
    (chinese_albert / "config.json").write_text(json.dumps(config | own))
    fit("--model", chinese_albert)
    torch.save({"weights": Touching()}, chinese_albert / "pytorch_model.bin")
    refused(fit.attempt("--model", chinese_albert, "--overwrite"), "more than weights")
    assert not (tmp_path / "touched").exists()
