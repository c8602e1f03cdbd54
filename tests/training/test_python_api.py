"""`import cagbert`, and the one command."""

import re
import shutil
import subprocess
import sys

import datasets
import pandas
import pyarrow as pa
import pytest
import transformers

import cagbert
from cagbert.__main__ import COMMANDS, main
from tests.support import EXAMPLE, ROOT, call, read_json, refused, shard_rows, succeed, triples

POSTS = pandas.read_csv(EXAMPLE / "posts.csv")
TABLES = {
    "pandas": lambda: POSTS[::-1][::-1],
    "arrow": lambda: pa.Table.from_pandas(POSTS),
    "dict": lambda: POSTS.to_dict("list"),
    "records": lambda: POSTS.to_dict("records"),
    "dataset": lambda: datasets.Dataset.from_pandas(POSTS[::-1]).class_encode_column("label").select(range(95, -1, -1)),
}


def test_importing_is_lazy_and_the_command_has_a_version():
    program = "import cagbert, sys; print({'torch', 'pyarrow', 'numpy', 'apache_beam'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", program], check=True, capture_output=True).stdout == b"set()\n"
    shown = subprocess.run([sys.executable, "-m", "cagbert", "--version"], check=True, capture_output=True).stdout
    assert shown.decode() == f"cagbert {cagbert.__version__}\n"
    assert all(getattr(cagbert, name) for name in cagbert.__all__)
    refused(call(main, "trian"), "invalid choice")
    for name in COMMANDS:
        refused(call(main, name, "--no-such-flag"), f"See cagbert {name} --help")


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


def test_the_tutorials_python(encoders, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in EXAMPLE.glob("*.csv"):
        shutil.copy(path, tmp_path)
    names = {"MODEL": str(encoders["bert"])}
    ours, theirs = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/tutorial.md").read_text("utf-8"))
    exec(ours, names)
    run, posts = names["run"], names["posts"]
    assert (
        read_json(tmp_path / "py/checked/evaluation.json")["scores"]["accuracy"]
        == (posts.label == posts.predicted).mean()
    )
    assert (run.metrics, repr(run)[:3]) == (read_json(run / "metrics.json"), "Run")
    flags = ["--shards", names["shards"], "--output", run, "--layers", 2, "--epochs", 4]
    assert "already holds" in succeed(main, "train", *flags).err

    predictor, frame = cagbert.Predictor(run), pandas.DataFrame({"note": ["a", "b"], "text": ["去泰山", None]})
    expected = predictor.predict(["去泰山", ""])
    assert predictor.predict(frame) == predictor.predict(frame.text.fillna("")) == expected
    assert predictor.predict(frame.set_axis(["甲", "乙"], axis=1), columns="skip,text") == expected
    assert [row["facts"] for row in predictor.predict({"text": "去泰山"})] == [expected[0]["facts"]]
    assert set(cagbert.compare(names["shards"], output="py/compared", quick=True).views) >= {"none", "append"}

    assert len(theirs.splitlines()) <= 10
    exec(theirs, names)
    assert names["trainer"].state.global_step > 0 and names["labels"] == names["shards"].labels
    first = shard_rows(names["shards"])[0]
    assert names["data"]["train"][0] == {key: first[key] for key in ("input_ids", "token_type_ids")} | {
        "label": names["labels"].index(first["label"])
    }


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
