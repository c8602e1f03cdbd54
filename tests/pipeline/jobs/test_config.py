import gzip
import json

import pytest

from pipeline import inject
from tests.support import (
    EXAMPLE,
    ROOT,
    call,
    example_rows,
    read_json,
    refused,
    succeed,
    write,
)


@pytest.fixture
def config(tmp_path, vocabulary):
    folder = tmp_path / "jobs"
    write(folder / "graphs/general.spo.gz", gzip.compress((EXAMPLE / "graph.spo").read_bytes()))
    for seed, name in enumerate(("reviews/days/1.tsv", "reviews/test.tsv", "questions/train.tsv", "reviews/dev.tsv")):
        write(folder / name, example_rows(9, seed))
    return write(folder / "jobs.toml", f'tokenizer = "{vocabulary}"\n' + (ROOT / "docs/examples/jobs.toml").read_text())


def settings_of(folder):
    settings = read_json(folder / "manifest.json")["settings"]
    return settings["max_facts"], settings["max_length"]


@pytest.mark.slow
def test_a_config_shares_defaults_and_flags_override_it(config, tmp_path):
    succeed(inject.main, "--config", config)
    assert [settings_of(config.parent / "shards" / name) for name in ("reviews", "questions")] == [(3, 256), (3, 128)]
    succeed(inject.main, "--config", config, "--max-length", 64, "--output", tmp_path / "elsewhere")
    assert [settings_of(tmp_path / "elsewhere" / name) for name in ("reviews", "questions")] == [(3, 64), (3, 64)]


def test_one_datasets_failure_does_not_stop_the_others(config):
    write(config.parent / "reviews/days/2.tsv", [("label", "text"), *[("bad",)] * 9])
    result = call(inject.main, "--config", config, "--json")
    refused(result, "reviews: ", "1 of 2 datasets failed")
    summary = json.loads(result.out)
    assert (summary["ok"], [dataset["status"] for dataset in summary["datasets"]]) == (False, ["failed", "written"])


@pytest.mark.parametrize(
    ("addition", "phrase"),
    [
        ("max_lenght = 3", "[datasets.questions]: unknown key max_lenght. Did you mean max_length?"),
        ('store = "other"', "Move it to the top"),
        ('output = "shards/reviews"', "overlap"),
        ("max_length", "not valid TOML"),
    ],
)
def test_a_mistake_in_the_config_is_named(config, addition, phrase):
    table = "[datasets.questions]\n"
    write(config, config.read_text().replace(table, f"{table}{addition}\n"))
    result = call(inject.main, "--json", "--config", config)
    refused(result, phrase)
    assert phrase in json.loads(result.out)["error"]
