"""`import cagbert`, and the one command."""

import subprocess
import sys

import datasets
import pandas
import pyarrow as pa
import pytest
import transformers

import cagbert
from cagbert.__main__ import COMMANDS, main
from tests.support import EXAMPLE, call, read_json, refused, shard_rows, succeed, triples

POSTS = pandas.read_csv(EXAMPLE / "posts.csv")
TABLES = {
    "pandas": lambda: POSTS[::-1][::-1],
    "arrow": lambda: pa.Table.from_pandas(POSTS),
    "dict": lambda: POSTS.to_dict("list"),
    "records": lambda: POSTS.to_dict("records"),
    "dataset": lambda: datasets.Dataset.from_pandas(POSTS[::-1]).class_encode_column("label").select(range(95, -1, -1)),
}


def test_the_public_classes_keep_their_modules():
    homes = {
        "kg.errors": ["CagbertError", "InputError"],
        "pipeline.api": ["Injector"],
        "pipeline.beam.transforms": ["InjectKnowledge"],
        "training.linker": ["Linker"],
        "training.predictor": ["Predictor"],
    }
    for module, names in homes.items():
        assert [getattr(cagbert, name).__module__ for name in names] == [module] * len(names)


@pytest.mark.slow
def test_importing_is_lazy_and_the_command_has_a_version():
    program = "import cagbert, sys; print({'torch', 'pyarrow', 'numpy', 'apache_beam'} & set(sys.modules)); "
    program += "cagbert.inject; print({'torch', 'scipy', 'numba', 'pandas', 'apache_beam'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", program], check=True, capture_output=True).stdout == b"set()\n" * 2
    shown = subprocess.run([sys.executable, "-m", "cagbert", "--version"], check=True, capture_output=True).stdout
    assert shown.decode() == f"cagbert {cagbert.__version__}\n"
    assert all(getattr(cagbert, name) for name in cagbert.__all__)
    refused(call(main, "trian"), "invalid choice")
    refused(call(main, "load_kg"), "invalid choice")
    for name in COMMANDS:
        refused(call(main, name, "--no-such-flag"), f"See cagbert {name} --help")


@pytest.mark.slow
@pytest.mark.parametrize("kind", TABLES)
def test_a_table_gives_what_its_file_gives(job, out, tmp_path, example_store, vocabulary, kind):
    job("--train", EXAMPLE / "posts.csv", "--max-facts", 1)
    flags = {
        "store": example_store,
        "tokenizer": vocabulary,
        "output": tmp_path / "own",
        "max_facts": 1,
        "marks": False,
    }
    shards = cagbert.inject(train=TABLES[kind](), **flags)
    assert (shard_rows(shards), shards.task, shards.splits["train"]["rows"]) == (shard_rows(out), "single", 96)
    assert "up to date" in repr(cagbert.inject(train=TABLES[kind](), **flags))
    rows = cagbert.Injector(shards.store, shards, max_facts=1).inject(TABLES[kind]())
    assert list(map(triples, rows)) == list(map(triples, shard_rows(out)))


def test_splits_and_a_graph_in_memory(out, vocabulary):
    graph = pandas.DataFrame({"名称": ["泰山", "西湖"], "高度": [1545, None], "别名": [["岱宗"], 7]}).set_index("名称")
    splits = {"train": pandas.DataFrame({"text": ["去岱宗", "去西湖"], "label": [1, "a"]}), "validation": POSTS[:3]}
    shards = cagbert.inject(kg=graph, input=splits, tokenizer=vocabulary, output=out, predicates=["高度", "面积"])
    assert [(triples(row), row["label"]) for row in shard_rows(shards)] == [
        ([("泰山", "高度", "1545")], "1"),
        ([], "a"),
    ]
    assert list(shards.splits) == ["train", "dev"]


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ({"train": POSTS, "max_fact": 1}, "Did you mean max_facts"),
        ({"train": POSTS, "max_fact": None}, "Did you mean max_facts"),
        ({"train": POSTS, "mark": False}, "Did you mean marks"),
        ({"train": POSTS, "max_facts": "many"}, "must be a whole number"),
        ({"train": POSTS, "marks": "no"}, "must be true or false"),
        ({"train": POSTS[:0]}, "no rows"),
        ({"train": 7}, "a path or a table"),
        ({"train": {"text": ["a", "b"], "label": [1]}}, "same length"),
        ({"train": "nowhere.csv"}, "does not exist"),
        ({"input": {"extra": POSTS}}, "not a split"),
    ],
)
def test_bad_input_raises_our_error(example_store, vocabulary, out, flags, phrase):
    with pytest.raises(cagbert.InputError, match=phrase):
        cagbert.inject(store=example_store, tokenizer=vocabulary, output=out, **flags)


@pytest.mark.slow
def test_a_call_is_the_same_as_its_command(example_shards, encoders, tmp_path):
    run = cagbert.train(example_shards, output=tmp_path / "run", layers=1, epochs="1", positive_label=None)
    assert (run.metrics, repr(run)[:3]) == (read_json(run / "metrics.json"), "Run")
    flags = ["--shards", example_shards, "--output", run, "--layers", 1, "--epochs", 1]
    assert "already holds" in succeed(main, "train", *flags).err

    predictor, frame = cagbert.Predictor(run), pandas.DataFrame({"note": ["a", "b"], "text": ["去泰山", None]})
    expected = predictor.predict(["去泰山", ""])
    assert predictor.predict(frame) == predictor.predict(frame.text.fillna("")) == expected
    assert predictor.predict(frame.set_axis(["甲", "乙"], axis=1), columns="skip,text") == expected
    assert [row["facts"] for row in predictor.predict({"text": "去泰山"})] == [expected[0]["facts"]]
    compared = cagbert.compare(example_shards, output=tmp_path / "compared", quick=True, views=["append"])
    assert set(compared.views) >= {"none", "append"}
    assert "<td>append</td>" in compared._repr_html_()


@pytest.mark.slow
def test_an_evaluation_has_its_mistakes_as_a_table_and_needs_no_folder(run_for, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run, hostile = run_for("single"), "去 <img src=x onerror=alert(1)> $a$"
    said = cagbert.Predictor(run).predict([hostile])[0]["label"]
    other = "山水".replace(said, "")
    rows = {"text": [hostile, hostile], "label": [said, other]}
    evaluation = cagbert.evaluate(run, rows)
    [mistake] = evaluation.mistakes.to_pylist()
    assert (mistake["text"], mistake["gold"], mistake["prediction"]) == (hostile, other, said)
    assert (evaluation.scores["accuracy"], evaluation.path, list(tmp_path.iterdir())) == (0.5, None, [])
    assert "&lt;img src=x" in evaluation._repr_html_()
    assert "<img" not in evaluation._repr_html_()
    written = pandas.read_csv(cagbert.evaluate(run, rows, output="checked") / "errors.csv")
    assert (list(written), list(written.gold)) == (evaluation.mistakes.column_names, [other])


def test_a_graph_is_loaded_and_a_text_explained(tmp_path, vocabulary):
    graph = {"subject": ["泰山", "泰山"], "predicate": ["高度", "所在地"], "object": ["1545", "山东"]}
    store = cagbert.load_kg(kg=graph, store=tmp_path / "store")
    assert (store.triples, store.entities) == (2, 1)
    explanation = cagbert.explain("泰山的高度", store=store, tokenizer=vocabulary, facts_per_entity=1)
    outcomes = [(fact["mention"], fact["object"], fact["outcome"]) for fact in explanation.facts]
    assert outcomes == [("泰山", "1545", "kept"), ("泰山", "山东", "dropped")]
    flags = ["--store", store, "--tokenizer", vocabulary, "--facts-per-entity", 1]
    assert succeed(main, "explain", "泰山的高度", *flags).out == f"{explanation}\n"


@pytest.mark.slow
def test_a_student_is_taught_and_exported(run_for, shards_for, tmp_path):
    flags = {"student": "teacher", "layers": 1, "epochs": 1, "max_train_rows": 16}
    student = cagbert.distill(run_for("single"), shards_for("single"), output=tmp_path / "student", **flags)
    export = cagbert.export(student, rows=8)
    assert (student.metrics["train"]["rows"], export.checked["same_label"]) == (16, 1)
    assert str(cagbert.Predictor(student, backend="onnx").export) == export.path


@pytest.mark.slow
@pytest.mark.parametrize("task", ["ner", "multilabel", "regression"])
def test_other_tasks_shards_go_through_a_stock_model(shards_for, encoders, task):
    data, tokenizer = cagbert.load_shards(shards_for(task), knowledge="none" if task == "regression" else "append")
    kind, outputs = ("Token", 5) if task == "ner" else ("Sequence", 3 if task == "multilabel" else 1)
    model = getattr(transformers, f"AutoModelFor{kind}Classification").from_pretrained(
        encoders["bert"], num_labels=outputs
    )
    collate = transformers.DataCollatorForTokenClassification if task == "ner" else transformers.DataCollatorWithPadding
    assert model(**collate(tokenizer)(list(data["train"])[:20])).loss.isfinite()
    row, ours = shard_rows(shards_for(task))[0], data["train"][0]
    assert ours["input_ids"] == row["input_ids"][: row["text_length"] if task == "regression" else None]
    if task == "ner":
        tags = [data["train"].features["labels"].feature.names[tag] for tag in ours["labels"] if tag >= 0]
        assert tags == ["O", f"B-{row['label'][0]['type']}", "O"]
