"""A setting is declared once, and the command line, jobs.toml and Python all follow that declaration."""

import inspect
import re
import subprocess
import sys

import pytest

import cagbert
from cagbert.__main__ import COMMANDS, main
from docs.reference import flags as flags_page
from pipeline import settings
from pipeline.support import cli
from pipeline.support.settings import CommaList, Settings, public, setting
from tests.support import EXAMPLE, ROOT, call, read_json, refused, shard_rows, triples, write
from training import settings as step_settings

STEPS = {
    "inject": settings.InjectSettings,
    "load_kg": settings.LoadGraphSettings,
    "explain": settings.ExplainSettings,
    "Injector": settings.InjectorSettings,
    "InjectKnowledge": settings.InjectorSettings,
    **{
        name: getattr(step_settings, f"{name.title()}Settings")
        for name in ("train", "compare", "evaluate", "distill", "export", "index", "search", "count", "run")
    },
}


class Picnic(Settings):
    guests: int = setting("how many come", default=2, least=1)
    dishes: CommaList = setting("what they bring", default=())
    rain: bool | None = setting("whether to expect it", default=None, negatable=True)


def test_a_declaration_gives_the_flag_its_help_and_its_checks():
    parser = cli.SettingsParser("train", Picnic, "")
    assert "how many come (default: 2)" in parser.format_help()
    picnic = parser.settings(["--dishes", "a, b", "--dishes=c", "--no_rain", "--guests", "2"])
    assert picnic.given() == {"guests": 2, "dishes": ("a", "b", "c"), "rain": False}
    assert (Picnic(guests=None).given(), Picnic().guests) == ({}, 2)
    with pytest.raises(cagbert.InputError, match="--guests is 0, but must be at least 1"):
        parser.settings(["--guests", "0"])


@pytest.mark.parametrize("name", STEPS)
def test_each_setting_is_a_keyword_with_a_type_and_a_line_of_help(name):
    function = getattr(cagbert, name)
    parameters = inspect.signature(function).parameters
    assert parameters.keys() == {field.name for field in public(STEPS[name])}
    documented = inspect.getdoc(function.__init__ if inspect.isclass(function) else function)
    for keyword, parameter in parameters.items():
        assert parameter.annotation is not parameter.empty
        assert f"\n    {keyword}: " in documented


@pytest.mark.parametrize(
    ("typed", "meant"), [("lr", "learning_rate"), ("epoch", "epochs"), ("batchsize", "batch_size")]
)
def test_a_mistyped_keyword_gets_the_one_that_was_meant(typed, meant):
    with pytest.raises(cagbert.InputError, match=rf"unknown keyword {typed}\. Did you mean {meant}\?"):
        cagbert.train("shards", output="run", **{typed: 1})


@pytest.fixture
def injecting(example_store, vocabulary, out):
    return lambda **keywords: cagbert.inject(store=example_store, tokenizer=vocabulary, output=out, **keywords)


def test_the_items_of_a_list_stay_whole(injecting, tmp_path, example_store, vocabulary):
    rows, names = write(tmp_path / "t.csv", "text,label\n去泰山,0\n去西湖,1\n"), ["Business, Finance", "Sport"]
    assert injecting(train=rows, label_names=names).labels == names
    assert injecting(train=rows, label_names="Business, Sport").labels == ["Business", "Sport"]
    shared = f'store = "{example_store}"\ntokenizer = "{vocabulary}"\noutput = "shards"\n'
    config = write(tmp_path / "jobs.toml", f'{shared}[datasets.a]\ntrain = "t.csv"\nlabel_names = {names}\n')
    assert cagbert.inject(config=config)["a"].labels == names


@pytest.mark.slow
def test_lines_come_from_a_list_or_a_file(injecting, tmp_path, out):
    rows, names = {"text": ["泰山和西湖"], "label": ["a"]}, write(tmp_path / "names.txt", "泰山\n")
    for given in (["泰山"], names, str(names), [str(names)]):
        assert {subject for subject, _, _ in triples(shard_rows(injecting(train=rows, block_names=given))[0])} == {
            "西湖"
        }
    injecting(train=rows, words=["云计算 5", "数据库"])
    assert read_json(out / "manifest.json")["settings"]["words"] == ["云计算 5", "数据库"]


def test_keywords_mean_what_their_flags_do(injecting, job, out):
    flags = ["--split", "8:1:1", "--max-facts", 1, "--no-marks", "--columns", "text,label", "--job_name", "nightly"]
    job("--train", EXAMPLE / "posts.csv", *flags)
    keywords = {"split": [8, 1, 1], "max-facts": "1", "no_marks": True, "columns": ["text", "label"], "sheet": False}
    again = injecting(train=[EXAMPLE / "posts.csv"], job_name="nightly", dask_client_address=None, **keywords)
    assert "up to date" in repr(again)


@pytest.mark.slow
def test_a_type_checker_sees_the_keywords(tmp_path):
    calls = """import cagbert
from pathlib import Path
shards = cagbert.inject(kg=[Path("a"), "b"], train={"text": ["a"]}, label_names=["a"], split=(8, 1, 1), output="o")
run = cagbert.train(shards, output=Path("run"), epochs=2, learning_rate=1e-4)
accuracy: float = cagbert.evaluate(run, "dev.csv").scores["accuracy"]
cagbert.Injector(shards.store, max_facts=2)
cagbert.train(shards, output="run", epoch=2)
cagbert.train(shards, output="run", epochs="two")
cagbert.Injector("store", max_fact=2)
"""
    # From the checkout, so that what `make lint` has cached is used.
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", write(tmp_path / "calls.py", calls)]
    said = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert [line.split(":")[1] for line in said.splitlines() if ": error: " in line] == ["7", "8", "9"], said


def test_a_command_lists_no_flag_that_it_refuses_and_its_own_defaults():
    for_a_student, to_compare = (
        {field.name: field.help for field in public(step)}
        for step in (step_settings.DistillSettings, step_settings.CompareSettings)
    )
    assert {"graph_only", "kind_labels", "votes"}.isdisjoint(for_a_student)
    assert {"graph_only", "no_unlabelled"}.isdisjoint(to_compare)
    assert "2000000" in for_a_student["unlabelled_tokens"]
    assert ("bigru" in for_a_student["head"], "teacher" in for_a_student["knowledge"]) == (True, True)
    assert "(default: linear)" in to_compare["head"]
    to_predict = {field.name for field in public(step_settings.PredictSettings)}
    assert {"label_separator", "span_offsets", "empty_lists"}.isdisjoint(to_predict)


def help_of(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    return capsys.readouterr().out


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help_with_an_example(command, capsys):
    shown = help_of(command, capsys)
    assert shown.startswith(f"usage: cagbert {command} ")
    assert f"example:\n  cagbert {command} " in shown


def test_help_shows_a_newcomers_flags_before_the_advanced_ones(capsys):
    basic, advanced = help_of("train", capsys).split("\nadvanced", 1)
    assert all(f"  {flag} " in basic for flag in ("--shards", "--output", "--model", "--epochs"))
    assert "--warmup" not in basic
    assert "--warmup" in advanced


@pytest.mark.parametrize("step", [*STEPS.values(), step_settings.PredictCommandSettings, step_settings.ServeSettings])
def test_each_flags_help_is_a_sentence(step):
    assert [field.name for field in public(step) if not re.fullmatch(r"[A-Z].* .*\.", field.about)] == []


@pytest.mark.parametrize(("command", "required"), [("train", []), ("distill", ["--teacher", "teacher"])])
def test_the_controls_are_not_offered_as_views(command, required, capsys):
    assert "shuffled" not in help_of(command, capsys) + getattr(cagbert, command).__doc__
    result = call(main, command, *required, "--shards", "shards", "--output", "run", "--knowledge", "apend")
    refused(result, "must be one of: none, overlap, append, kbert, cag, marks.")
    assert step_settings.TrainingSettings(knowledge="shuffled").as_control


def test_the_page_of_flags_is_up_to_date():
    is_current = flags_page.PAGE.read_text("utf-8") == flags_page.page()
    assert is_current, "docs/reference/flags.md is stale. Rewrite it with: python -m docs.reference.flags"
