import random

import pytest

from pipeline.api import Injector
from tests.support import shard_rows, write

GRAPH = [("和服", "类别", "服装"), ("服务", "类别", "行为"), ("服务器", "类别", "机器"), ("art", "类别", "行为")]


@pytest.fixture
def marks(store_of, vocabulary):
    def marks(graph, text, **settings):
        [row] = Injector(store_of(graph), vocabulary, marks=True, **settings).inject([text])
        return [(text[mark["start"] : mark["end"]], mark["kinds"]) for mark in row["marks"]]

    return marks


def test_every_match_is_marked_but_never_inside_a_latin_word(marks):
    assert marks(GRAPH, "产品和服务器 start arts") == [
        ("和服", ["类别", "类别: 服装"]),
        ("服务器", ["类别", "类别: 机器"]),
        ("服务", ["类别", "类别: 行为"]),
        ("arts", ["类别", "类别: 行为"]),
    ]


def test_blocks_predicates_aliases_and_the_length_limit_apply(marks):
    assert [name for name, _ in marks(GRAPH, "和服务器", block_names=["服务器"])] == ["和服", "服务"]
    assert marks(GRAPH, "服务", exclude_predicates=["类别"]) == [("服务", [])]
    assert marks([*GRAPH, ("服务", "别名", "伺候")], "伺候") == [("伺候", ["类别", "类别: 行为"])]
    assert [name for name, _ in marks(GRAPH, "服务好好和服", max_length=6)] == ["服务"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_marks_equal_a_search_and_cover_their_tokens(store_of, vocabulary, seed):
    chooser = random.Random(seed)
    names = {"".join(chooser.choices("山水天", k=chooser.randint(2, 4))) for _ in range(12)}
    pairs = [tuple("".join(chooser.choices("山水天 ", k=chooser.randrange(12))) for _ in "ab") for _ in range(50)]
    injector = Injector(store_of([(name, "类别", "事物") for name in names]), vocabulary, marks=True)
    for pair, row in zip(pairs, injector.inject(pairs), strict=True):
        places = [(field, at, name) for field in (0, 1) for at in range(12) for name in names]
        expected = {(field, at, at + len(name)) for field, at, name in places if pair[field].startswith(name, at)}
        assert {(mark["field"], mark["start"], mark["end"]) for mark in row["marks"]} == expected
        for mark in row["marks"]:
            [alone] = injector.inject([pair[mark["field"]][mark["start"] : mark["end"]]])
            assert (
                row["input_ids"][mark["mention_start"] : mark["mention_end"]]
                == alone["input_ids"][1 : alone["text_length"] - 1]
            )


@pytest.mark.parametrize(
    ("label", "flags", "expected"),
    [
        ("O B-LOC I-LOC", [], True),
        ("O B-LOC I-LOC", ["--no-marks"], False),
        ("好", [], False),
        ("好", ["--marks"], True),
    ],
)
def test_shards_have_marks_for_ner_or_on_request(job, out, tmp_path, label, flags, expected):
    job("--train", write(tmp_path / "t.tsv", [("text", "label"), ("去 泰 山", label)]), *flags)
    assert ("marks" in shard_rows(out)[0]) == expected
