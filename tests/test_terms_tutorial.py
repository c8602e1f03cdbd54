"""The second tutorial, as it is printed, on the real encoder that it names."""

import re
import shlex
import shutil
import subprocess

import pytest

from cagbert.__main__ import main
from tests.support import EXAMPLE, ROOT, json_lines, read_json, succeed

pytestmark = pytest.mark.slow


def test_the_tutorial_ends_with_a_tagger_that_beats_the_lists(hub, tmp_path, monkeypatch):
    script = "".join(re.findall(r"(?s)```sh\n(.*?)```", (ROOT / "docs/tutorials/tagger.md").read_text("utf-8")))
    copying, naming, *commands = script.replace("\\\n", "").splitlines()
    assert copying.endswith("/example/terms/* .")
    model = hub(naming.removeprefix("MODEL="))
    monkeypatch.chdir(shutil.copytree(EXAMPLE / "terms", tmp_path / "work"))
    printed = []
    for command in commands:
        if command.startswith("cagbert"):
            printed.append(succeed(main, *shlex.split(command.replace("$MODEL", model))[1:]).out)
        else:
            subprocess.run(command, shell=True, check=True)
    runs = ("matcher", "better-matcher", "tagger", "better")
    lists, longer_lists, *learnt = (read_json(tmp_path / f"work/{run}/metrics.json")["test"] for run in runs)
    assert longer_lists["f1"] > lists["f1"] + 0.1
    assert lists["precision"] == 1
    assert min(scores["f1"] for scores in learnt) > lists["f1"] + 0.1
    assert [entity["text"] for entity in json_lines(printed[3])[0]["label"]] == ["ramipril", "asthma"]
