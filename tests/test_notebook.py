"""The package in a real Jupyter kernel, where Beam behaves differently than in a script."""

import json
import re
import shutil

import pytest
from jupyter_client.manager import start_new_kernel

from tests.support import BERT, EXAMPLE, ROOT, shard_rows

pytestmark = pytest.mark.slow


class Notebook:
    def __init__(self, client):
        self._client = client

    def run(self, cell):
        """What the cell's last expression shows, by media type."""
        messages = []
        reply = self._client.execute_interactive(cell, timeout=300, output_hook=messages.append)["content"]
        assert reply["status"] == "ok", "\n".join(reply.get("traceback", []))
        return next((said["content"]["data"] for said in messages if said["msg_type"] == "execute_result"), {})

    def value(self, expression):
        return json.loads(
            self.run(f"__import__('IPython').display.Pretty(__import__('json').dumps({expression}))")["text/plain"]
        )


@pytest.fixture
def notebook(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / ".ipython"))
    manager, client = start_new_kernel(cwd=str(tmp_path))
    yield Notebook(client)
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_the_tutorial_runs_as_printed(notebook, encoders, tmp_path):
    for path in EXAMPLE.glob("*.csv"):
        shutil.copy(path, tmp_path)
    shutil.copytree(encoders["bert"], tmp_path / BERT)  # A folder of the model's name is taken before the hub.
    ours, theirs = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/tutorials/classifier.md").read_text("utf-8"))
    notebook.run(ours)
    assert notebook.value("evaluation.scores['accuracy']") == notebook.value("(posts.label == posts.predicted).mean()")
    for result, heading in {"shards": "rows with facts", "run": "accuracy", "evaluation": "precision"}.items():
        assert f"<th>{heading}</th>" in notebook.run(result)["text/html"]

    assert len(theirs.splitlines()) <= 10
    notebook.run(theirs)
    labels, first = notebook.value("labels"), shard_rows(tmp_path / "py/shards")[0]
    assert (notebook.value("trainer.state.global_step") > 0, labels) == (True, notebook.value("shards.labels"))
    inputs = {key: first[key] for key in ("input_ids", "token_type_ids")}
    assert notebook.value("data['train'][0]") == inputs | {"label": labels.index(first["label"])}


def test_the_transform_runs_in_a_users_pipeline(notebook, example_store, vocabulary, tmp_path):
    notebook.run(f"""
import apache_beam as beam
import cagbert

with beam.Pipeline("FnApiRunner") as texts:
    rows = texts | beam.Create(["泰山"]) | cagbert.InjectKnowledge({str(example_store)!r}, {str(vocabulary)!r})
    rows | beam.Map(lambda row: row["facts"][0]["subject"]) | beam.io.WriteToText("found", shard_name_template="")
""")
    assert (tmp_path / "found").read_text("utf-8") == "泰山\n"
