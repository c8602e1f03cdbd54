"""Indexing and searching the bundled FAQ, by words alone and with a tiny random sentence model."""

import csv
import shutil

import pyarrow.parquet as pq
import pytest
import safetensors.torch

import cagbert
from tests.support import EXAMPLE, ROOT, call, json_lines, read_json, refused, snapshot, succeed, write
from tests.training.support import run_without
from training import evaluate, index, search
from training.retrieval import vectors

FAQ = EXAMPLE / "faq"


def ids(folder, text, **options):
    [hits] = cagbert.Searcher(folder).search([text], **options)
    return [hit["id"] for hit in hits]


@pytest.fixture
def indexed(out):
    def indexed(pool=FAQ / "faq.csv", **options):
        return cagbert.index(pool, **{"output": out, "model": "none"} | options)

    return indexed


@pytest.fixture
def model(encoders, tmp_path):
    return shutil.copytree(encoders["bert"], tmp_path / "model")


def test_a_hit_has_its_id_its_score_and_the_pools_other_columns(indexed):
    hits, blank, unknown = cagbert.Searcher(indexed()).search(["tracking parcels", " ", "zzz"], top_k=2)
    assert hits[0] == {
        "id": "tracking",
        "score": hits[0]["score"],
        "calibrated_confidence": None,
        "question": "How do I track my parcel?",
        "answer": "The link in your confirmation e-mail shows where the parcel is.",
        "team": "shipping",
    }
    assert hits[0]["score"] > hits[1]["score"]
    assert (len(hits), blank, unknown) == (2, [], [])


def test_rows_with_one_id_or_one_answer_are_one_entry(indexed):
    rows = [("apple pie", "Bake it"), ("pear tart", "Bake it"), ("plum jam", "Boil it")]
    made = indexed([{"question": question, "answer": answer, "score": "9"} for question, answer in rows])
    [[hit]] = cagbert.Searcher(made).search(["pear"])
    assert (made.entries, hit["id"], hit["question"], hit["pool_score"]) == (2, "1", "apple pie", "9")
    assert ids(indexed([{"id": 7, "question": question} for question, _ in rows]), "plum pie") == ["7"]


def test_chinese_meets_across_scripts_and_spellings_of_numbers(indexed):
    pool = [{"id": "a", "answer": "三年后可以续保。"}, {"id": "b", "answer": "五年后可以续保。"}]
    assert ids(indexed(pool), "5年後續保")[0] == "b"


@pytest.mark.parametrize(("alias", "name"), [("VX9", "Vortexa"), ("心梗", "心肌梗死")])
def test_an_alias_and_its_name_meet_either_way(indexed, store_of, alias, name):
    store = store_of([(name, "alias", alias), (name, "type", "thing")])
    for asked, listed in ((alias, name), (name, alias)):
        pool = [
            {"id": "other", "question": "怎么办 mend it"},
            {"id": "meant", "question": f"{listed}怎么办 mend it now"},
        ]
        assert ids(indexed(pool, store=store), f"{asked}怎么办 mend it")[0] == "meant"
    assert (
        ids(indexed([pool[0], pool[1] | {"question": "VX9怎么办 mend it now"}]), "Vortexa怎么办 mend it")[0] == "other"
    )


@pytest.mark.parametrize(
    ("one", "two", "asked"),
    [
        ("type 1 diabetes", "type 2 diabetes", "type 1 diabetes"),
        ("type 1 diabetes", "type 2 diabetes", "Type I diabetes"),
        ("1型糖尿病", "2型糖尿病", "一型糖尿病"),
        ("甲型肝炎", "乙型肝炎", "甲型肝炎"),
    ],
)
def test_a_query_about_type_1_doesnt_get_type_2_first(indexed, store_of, one, two, asked):
    pool = [{"id": "two", "question": f"Which tablets and which diet treat {two}?"}, {"id": "one", "question": one}]
    pool += [{"id": f"other {number}", "question": f"{one} {two}"} for number in range(5)]
    query = f"Which tablets and which diet treat {asked}?"
    assert ids(indexed(pool), query)[0] == "two"
    store = store_of([(one, "type", "disease"), (two, "type", "disease")])
    assert ids(indexed(pool, store=store), query, top_k=7)[-1] == "two"


def test_labelled_queries_become_wordings_and_give_confidences(indexed, out):
    assert "invoice" not in ids(indexed(), "receipt accountant")
    refused(call(search.main, "--index", out, "--text", "a", "--min-confidence", 0.5), "no labelled queries", "--dev")
    indexed(train=FAQ / "asked.csv")
    [[hit, *_]] = cagbert.Searcher(out).search(["I need a receipt for the accountant"])
    assert (hit["id"], hit["calibrated_confidence"] > 0.5) == ("invoice", True)
    assert ids(out, "who won the football") and not ids(out, "who won the football", min_confidence=0.5)
    assert "invoice" not in ids(indexed(dev=FAQ / "asked.csv"), "receipt accountant")


def test_a_query_may_be_labelled_with_its_answer(indexed):
    labelled = [{"question": "zebra", "answer": "Every appliance is  guaranteed for two years."}]
    assert ids(indexed(train=labelled), "zebra") == ["warranty"]


def test_labels_teach_that_the_answers_matter(indexed):
    """Constructed: each query has the words of one entry's question and of another's answer, which is the right one."""
    words = [f"z{first}{second}k" for first in "bcdfgh" for second in "bcdfghjklm"]
    pool = [{"id": word, "question": f"q{word}", "answer": f"a{word}"} for word in words]
    queries = [{"query": f"q{words[at - 1]} a{word}", "id": word} for at, word in enumerate(words)]
    assert cagbert.evaluate(index=indexed(pool), input=queries[40:]).scores["top_1"] == 0
    assert cagbert.evaluate(index=indexed(pool, dev=queries[:40]), input=queries[40:]).scores["top_1"] == 1


def test_evaluate_gives_ranks_and_misses(indexed, out, tmp_path):
    indexed(
        [{"id": "a", "question": "red fox"}, {"id": "b", "question": "=red <i>hen</i>"}, {"id": "c", "question": "owl"}]
    )
    queries = write(tmp_path / "queries.tsv", [("query", "id"), ("red fox", "a"), ("fox red", "b"), ("cat", "c")])
    printed = succeed(evaluate.main, "--index", out, "--input", queries, "--output", tmp_path / "scores").out
    methods = read_json(tmp_path / "scores/evaluation.json")["methods"]
    assert (
        methods["this search"] == methods["BM25 alone"] == pytest.approx({"top_1": 1 / 3, "top_5": 2 / 3, "mrr": 0.5})
    )
    assert "2 of 3 queries" in printed
    misses = list(csv.DictReader((tmp_path / "scores/errors.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["gold_text"], row["gold_rank"]) for row in misses] == [("'=red <i>hen</i>", "2"), ("owl", "")]
    assert "&lt;i&gt;hen" in (tmp_path / "scores/evaluation.html").read_text()


def test_a_file_of_queries_gives_a_line_for_each_or_a_row_for_each_hit(indexed, out, tmp_path):
    indexed()
    queries = write(tmp_path / "queries.txt", "Hello, where is my invoice\nzzz\n")
    first, second = json_lines(succeed(search.main, "--index", out, "--input", queries, "--top-k", 2).out)
    assert (first["hits"][0]["id"], second) == ("invoice", {"query": "zzz", "hits": []})
    cagbert.search(out, queries, top_k=2, output=tmp_path / "hits.parquet")
    assert pq.read_table(tmp_path / "hits.parquet")["rank"].to_pylist() == [1, 2, None]
    refused(call(search.main, "--index", out, "--text", "a", "--output", out / "index.json"), "would write into")


@pytest.mark.parametrize(
    ("pool", "flags", "phrases"),
    [
        ("id,question\n", [], ["no question and no answer"]),
        ("", [], ["empty"]),
        ("a1,How do I pay?\n", [], ["no header", "--columns"]),
        ("id,question\n1,Why?\n,How?\n", [], ["line 3", "id is blank"]),
        ("id,question\n1,Why?\n2,How,so?\n", [], ["line 3", "expected 2 cells"]),
        ("id,question\n1,Why?\n", ["--train", FAQ / "asked.csv"], ["asked.csv, line 2", "no entry with the id"]),
        ("id,question\n1,Why?\n", ["--run", "run"], ["--run needs --dev"]),
        ("id,question\n1,Why?\n", ["--columns", "answer=body"], ["no column body"]),
    ],
)
def test_bad_input_is_refused_and_the_earlier_index_stays(indexed, out, tmp_path, pool, flags, phrases):
    indexed()
    before = snapshot(out)
    path = write(tmp_path / "pool.csv", pool)
    refused(call(index.main, "--input", path, "--output", out, "--model", "none", *flags), *phrases)
    assert snapshot(out) == before


def test_columns_may_be_named_and_a_pool_has_a_limit(indexed, tmp_path, monkeypatch):
    pool = write(tmp_path / "pool.csv", "a1,How do I pay?,x\na2,Why?,y\n".encode("utf-16"))
    assert ids(indexed(pool, columns="id,question,skip"), "pay") == ["a1"]
    monkeypatch.setattr("training.retrieval.pool.MOST_ROWS", 15)
    with pytest.raises(cagbert.InputError, match="line 17: the pool is over the limit of 15 rows"):
        indexed()


def test_another_folder_is_never_written_over(indexed, example_store, tmp_path):
    for folder in (
        write(tmp_path / "mine/index.json", "{}").parent,
        shutil.copytree(example_store, tmp_path / "store"),
    ):
        with pytest.raises(cagbert.InputError, match="didn't write"):
            indexed(output=folder)


def test_damage_and_a_changed_store_are_refused_until_it_is_indexed_again(indexed, out, tmp_path):
    store = cagbert.load_kg(kg=FAQ / "products.csv", store=tmp_path / "store")
    indexed(store=store)
    next(out.glob("data-*/entries.parquet")).write_bytes(b"x")
    refused(call(search.main, "--index", out, "--text", "a"), "entries.parquet is missing or damaged")
    assert "damaged" in indexed(store=store).reasons[0]
    cagbert.load_kg(kg=EXAMPLE / "graph.spo", store=store)
    refused(call(search.main, "--index", out, "--text", "a"), "has changed since")
    assert indexed(store=store).reasons == ["the graph changed"]
    assert ids(out, "invoice") == ["invoice"]
    assert len(list(out.glob("data-*"))) == 1


def test_the_stored_sample_still_searches():
    [hits] = cagbert.Searcher(ROOT / "tests/samples/index-v1").search(["Where is my package?"], top_k=2)
    expected = read_json(ROOT / "tests/samples/hits-index-v1.json")
    assert hits == [hit | {"score": pytest.approx(hit["score"], abs=1e-3)} for hit in expected]


@pytest.mark.slow
def test_words_alone_need_no_torch(out):
    hidden = ["torch", "transformers", "sentence_transformers", "simsimd"]
    run_without(hidden, "training.index", "--input", FAQ / "faq.csv", "--output", out, "--model", "none")
    assert '"id": "invoice"' in run_without(hidden, "training.search", "--index", out, "--text", "invoice")


@pytest.mark.slow
def test_only_new_texts_are_read_and_a_stopped_job_resumes(indexed, model, out, tmp_path, monkeypatch):
    pool = write(tmp_path / "faq.csv", (FAQ / "faq.csv").read_text())
    assert indexed(pool, model=model).embedded == 32
    before = snapshot(out)
    assert (indexed(pool, model=model).reasons, snapshot(out)) == ([], before)

    header, *rows = pool.read_text().splitlines()
    write(pool, "\n".join([header, "new,Is it new?,Yes,sales", *reversed(rows[1:]), "newer,Is it newer?,No,sales"]))
    monkeypatch.setattr("training.retrieval.job.TEXTS_PER_UNIT", 1)
    read, run = [], vectors.EmbedUnit.run

    def stopping(unit):
        read.append(unit.name)
        if len(read) == 2:
            raise cagbert.CagbertError("stopped")
        return run(unit)

    monkeypatch.setattr(vectors.EmbedUnit, "run", stopping)
    with pytest.raises(cagbert.CagbertError, match="stopped"):
        indexed(pool, model=model)
    assert ids(out, "When will my order arrive?")[0] == "delivery"
    assert (indexed(pool, model=model).embedded, len(read)) == (4, 5)
    anew = indexed(pool, model=model, output=tmp_path / "anew")
    for ours, theirs in zip(
        *(cagbert.Searcher(made).search(["Is it new?"], 17)[0] for made in (out, anew)), strict=True
    ):
        assert ours == theirs | {"score": pytest.approx(theirs["score"], abs=0.02)}


@pytest.mark.slow
def test_workers_share_a_pool_and_a_changed_model_is_refused(indexed, model, out):
    indexed(model=model, direct_num_workers=2, runner="DirectRunner")
    assert ids(out, "How long is the guarantee?")[0] == "warranty"
    assert ids(out, "?!") == []
    weights = safetensors.torch.load_file(model / "model.safetensors")
    weights = {name: tensor * 1.5 for name, tensor in weights.items()}
    safetensors.torch.save_file(weights, model / "model.safetensors", {"format": "pt"})
    refused(call(search.main, "--index", out, "--text", "a"), "has changed since")
    again = indexed(model=model)
    assert (again.reasons, again.embedded) == (["the model changed"], 32)


@pytest.mark.parametrize("is_good", [True, False])
def test_a_reranker_is_used_only_if_it_helps_on_dev(indexed, out, tmp_path, vocabulary, is_good):
    """Constructed: the right answers are long, which words can't see. The poor reranker has learnt the opposite."""
    short, long = "yes", "it is so in every way that we know of"
    rows = [
        {"text_a": f"w{number}x", "text_b": f"w{number}x {answer}", "label": int((answer == long) == is_good)}
        for number in range(40)
        for answer in (short, long)
    ]
    run = cagbert.train(
        cagbert.inject(train=rows, tokenizer=vocabulary, output=tmp_path / "shards"),
        output=tmp_path / "run",
        graph_only=True,
    )
    pool = [
        {"id": f"{number} {answer}", "answer": f"v{number}x {answer}"}
        for number in range(100, 140)
        for answer in (short, long)
    ]
    queries = [{"query": f"v{number}x", "id": f"{number} {long}"} for number in range(100, 140)]
    made = indexed(pool, dev=queries[:30], run=run)
    assert ("is not used" in made.summary) != is_good
    scores = cagbert.evaluate(index=made, input=queries[30:]).methods
    assert (scores["BM25 alone"]["top_1"], scores["this search"]["top_1"]) == (0, is_good)
    if is_good:
        cagbert.train(tmp_path / "shards", output=run, graph_only=True, seed=1, overwrite=True)
        refused(call(search.main, "--index", out, "--text", "a"), "run", "has changed since")
