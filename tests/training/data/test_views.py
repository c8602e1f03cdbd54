import random

import numpy as np
import pyarrow as pa
import pytest
import torch

from pipeline.api import Injector
from pipeline.tokenizer.load import load_tokenizer
from tests.support import example_rows
from training.data.examples import Examples
from training.data.packing import pack
from training.data.splits import SplitRows
from training.data.views import VIEWS, ModelInput
from training.model.classifier import build_model
from training.settings import TrainingSettings
from training.tasks.registry import task_for

TEXTS = [text for _, text in example_rows(12)[1:]]
MIXED = [*TEXTS[:5], "没有名字", *zip(TEXTS[5:8], TEXTS[8:11], strict=True)]


@pytest.fixture
def viewed(example_store, vocabulary):
    def viewed(texts, view, training=False, max_length=256, **settings):
        rows = Injector(example_store, vocabulary, max_length=max_length, **settings).inject(texts)
        table = pa.Table.from_pylist(
            [{**row, "text_hash": texts.index(text)} for row, text in zip(rows, texts, strict=True)]
        )
        stored = SplitRows(table.to_batches(max_chunksize=4), table.schema)
        examples = Examples(stored, VIEWS[view], max_length, training=training)
        return rows, examples.take(np.arange(len(examples)))[0]

    return viewed


@pytest.fixture
def spelt(vocabulary):
    tokenizer = load_tokenizer(str(vocabulary))
    return lambda sequence: "".join(tokenizer.id_to_token(id_) for id_ in sequence.ids)


def tensors(sequences):
    return {name: torch.from_numpy(array) for name, array in pack(sequences).items()}


def model_of(folder, task="single", **settings):
    settings = TrainingSettings(**settings)
    return build_model(str(folder), task_for(task, ["a", "b", "c"]), settings, settings.view).eval()


def test_append_none_and_cag(viewed, spelt):
    texts, one = ["去泰山玩", ("泰山好", "去外滩玩")], {"predicates": ["所在地"], "select": "first"}
    assert spelt(viewed(texts, "append", **one)[1][0]) == "[CLS]去泰山玩[SEP]泰山所在地山东。"
    for view in ("none", "cag"):
        assert [spelt(each) for each in viewed(texts, view, **one)[1]] == [
            "[CLS]去泰山玩[SEP]",
            "[CLS]泰山好[SEP]去外滩玩[SEP]",
        ]
    generated = viewed(texts, "cag", training=True, **one)[1]
    assert [spelt(each) for each in generated] == [
        "[CLS]去泰山玩[SEP]",
        "[CLS]去泰山所在地山东[SEP]",
        "[CLS]泰山好[SEP]去外滩玩[SEP]",
        "[CLS]泰山所在地山东[SEP]去外滩玩[SEP]",
        "[CLS]泰山好[SEP]去外滩所在地上海[SEP]",
    ]
    assert [generated[index].types.tolist() for index in (3, 4)] == [[0] * 9 + [1] * 5, [0] * 5 + [1] * 9]


def test_shuffled_takes_whole_facts_of_another_text(viewed, spelt):
    texts = [*["泰山"] * 9, "李白" + "好" * 8]
    sequences = viewed(texts, "shuffled", max_length=24, max_facts=2, select="first")[1]
    assert {spelt(each) for each in sequences[:9]} == {"[CLS]泰山[SEP]李白职业诗人。"}
    assert spelt(sequences[9]) == "[CLS]李白好好好好好好好好[SEP]泰山类别山脉。"
    assert [spelt(each) for each in viewed(["泰山", "泰山"], "shuffled")[1]] == ["[CLS]泰山[SEP]"] * 2


def sentence_tree(row):
    """K-BERT's rule: each branch follows its entity, inline. Returns the model's inputs, and where each token went."""
    tokens = []  # The id, type, position, place in the text (None in a branch), and fact.
    for place in range(row["text_length"]):
        type_id = row["token_type_ids"][place]
        tokens.append((row["input_ids"][place], type_id, place, place, None))
        for number, fact in enumerate(row["facts"]):
            if fact["mention_end"] == place + 1:
                branch = row["input_ids"][fact["predicate_start"] : fact["object_end"]]
                tokens += [(id_, type_id, place + depth, None, number) for depth, id_ in enumerate(branch, 1)]

    def hangs_from(token, other):
        fact = None if token[4] is None else row["facts"][token[4]]
        return bool(fact) and other[3] in range(fact["mention_start"], fact["mention_end"])

    visible = torch.tensor([[a[4] == b[4] or hangs_from(a, b) or hangs_from(b, a) for b in tokens] for a in tokens])
    ids, types, positions = (torch.tensor([[token[part] for token in tokens]]) for part in range(3))
    mask = torch.where(visible, 0.0, -10_000.0)[None, None]
    order = sorted(range(len(tokens)), key=lambda index: -1 if tokens[index][4] is None else tokens[index][4])
    return {"input_ids": ids, "token_type_ids": types, "position_ids": positions, "attention_mask": mask}, order


@pytest.mark.slow
@pytest.mark.parametrize("family", ["bert", "albert"])
def test_kbert_equals_an_inline_sentence_tree_with_a_dense_matrix(viewed, encoders, family):
    rows, sequences = viewed(MIXED, "kbert")
    model = model_of(encoders[family], knowledge="kbert")
    packed = tensors(sequences)
    states, sequence = model.encoder(**model.encoder_inputs(packed)).last_hidden_state, packed["sequence"]
    assert len(sequence) < len(rows) < sum(len(row["facts"]) for row in rows)
    for number, row in enumerate(rows, 1):
        inputs, order = sentence_tree(row)
        torch.testing.assert_close(
            states[sequence == number], model.encoder(**inputs).last_hidden_state[0, order], atol=2e-5, rtol=0
        )


@pytest.mark.slow
@pytest.mark.parametrize("family", ["bert", "albert"])
@pytest.mark.parametrize("view", ["append", "kbert", "none"])
@pytest.mark.parametrize(("task", "head"), [("single", "linear"), ("single", "bigru"), ("ner", "linear")])
def test_packed_batches_equal_separate_rows(viewed, encoders, family, view, task, head):
    sequences, model = viewed(MIXED, view)[1], model_of(encoders[family], task, head=head, knowledge=view)

    def gradients(outputs):
        return torch.autograd.grad(sum(output.square().sum() for output in outputs), list(model.parameters()))

    alone = [model(tensors([each]))[0] for each in sequences]
    together = [output[: len(own)] for output, own in zip(model(tensors(sequences)), alone, strict=True)]
    torch.testing.assert_close(together, alone, atol=1e-5, rtol=0)
    torch.testing.assert_close(gradients(together), gradients(alone), atol=1e-3, rtol=1e-3)


def test_packing_leaves_little_padding():
    chooser, slots, tokens = random.Random(0), 0, 0
    for _ in range(200):
        lengths = [min(256, 3 + int(chooser.expovariate(1 / 45))) for _ in range(32)]
        packed = pack([ModelInput(*[np.ones(length, int)] * 3, length) for length in lengths])
        assert np.bincount(packed["sequence"].ravel())[1:].tolist() == lengths
        slots, tokens = slots + packed["sequence"].size, tokens + sum(lengths)
    assert slots < 1.05 * tokens
