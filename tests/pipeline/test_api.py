import runpy
from concurrent.futures import ThreadPoolExecutor

import apache_beam as beam
import pytest
from apache_beam.testing.util import assert_that, equal_to

from kg.errors import InputError
from pipeline.api import Injector
from pipeline.beam.transforms import InjectKnowledge
from tests.support import (
    EXAMPLE,
    ROOT,
    generated_texts,
    json_lines,
    shard_rows,
    triples,
    write,
)


def example(name):
    return runpy.run_path(ROOT / "docs/examples" / name)["main"]


def test_the_injector_gives_the_shards_rows(job, out, example_store, vocabulary):
    job("--input", EXAMPLE)
    rows = shard_rows(out)
    for row, direct in zip(
        rows, Injector(example_store, vocabulary).inject(row["text_a"] for row in rows), strict=True
    ):
        assert direct == {key: value for key, value in row.items() if key not in ("label", "text_hash")}


def test_threads_can_share_an_injector(example_store, vocabulary):
    batches = [[f"泰山{text}" for text in generated_texts(100, seed)] for seed in range(16)]
    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(Injector(example_store, vocabulary).inject, batches))
    assert together == list(map(Injector(example_store, vocabulary).inject, batches))


@pytest.mark.parametrize("texts", ["泰山", [None], [("a", "b", "c")]])
def test_what_is_not_a_list_of_texts_is_refused(example_store, vocabulary, texts):
    with pytest.raises(InputError):
        Injector(example_store, vocabulary).inject(texts)


def test_the_transform_takes_texts_pairs_and_dicts(example_store, vocabulary):
    with beam.Pipeline("FnApiRunner") as pipeline:
        elements = pipeline | beam.Create(["泰山", ("看", "西湖"), {"id": 7, "text_a": "外滩"}])
        rows = elements | InjectKnowledge(example_store, vocabulary, predicates=["所在地"])
        found = rows | beam.Map(lambda row: (row.get("id"), row["facts"][0]["object"]))
        assert_that(found, equal_to([(None, "山东"), (None, "杭州"), (7, "上海")]))


def test_the_documented_examples_run(example_store, vocabulary, tmp_path, capsys):
    example("service.py")(str(example_store), str(vocabulary), "李白是哪个朝代的")
    assert "李白 朝代 唐" in capsys.readouterr().out
    texts, output = write(tmp_path / "texts.txt", "李白是哪个朝代的\n"), tmp_path / "rows.jsonl"
    example("beam_pipeline.py")(*map(str, (example_store, vocabulary, texts, output)))
    assert triples(json_lines(output.read_text())[0])[0] == ("李白", "朝代", "唐")
