"""What a command does to its process, its pipes and the files around it."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from pipeline import cache, inject, load_kg
from pipeline.reporting import report
from pipeline.shards import read_manifest
from pipeline.storage import folders
from tests.support import EXAMPLE, call, example_rows, read_json, refused, same_rows, snapshot, succeed, write

pytestmark = pytest.mark.slow


def command(module, *arguments):
    return [sys.executable, "-m", module, *map(str, arguments)]


def test_a_closed_pipe_is_no_error_to_show_and_stops_no_job(job_flags, example_store, out):
    for words in (["kg", "stats", "--store", example_store], ["pipeline.inject", *job_flags, "--input", EXAMPLE]):
        reader, writer = os.pipe()
        os.close(reader)
        result = subprocess.run(command(*words), stdout=writer, stderr=subprocess.PIPE, text=True)
        os.close(writer)
        assert "rror" not in result.stderr
    assert (out / "manifest.json").is_file()


def test_an_ascii_locale_takes_chinese_paths_and_texts(job_flags, example_store, tmp_path):
    plain = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0"}
    flags = ["--input", shutil.copytree(EXAMPLE, tmp_path / "数据"), "--output", tmp_path / "结果"]
    subprocess.run(command("pipeline.inject", *job_flags, *flags), check=True, env=plain)
    assert (tmp_path / "结果/manifest.json").is_file()
    assert (
        "山东" in subprocess.check_output(command("kg", "lookup", "--store", example_store, "泰山"), env=plain).decode()
    )


def test_a_name_that_is_not_utf8_is_named(job, tmp_path):
    path = write(tmp_path / "data" / os.fsdecode("训练".encode("gbk") + b".tsv"), example_rows(9))
    refused(job.attempt("--train", path), "not UTF-8")
    refused(job.attempt("--input", path.parent), "not UTF-8")


def test_a_pipe_as_input_is_refused_by_name(job, tmp_path):
    (folder := tmp_path / "data").mkdir()
    os.mkfifo(pipe := folder / "train.tsv")
    for flags in (
        ["--train", pipe],
        ["--input", folder],
        ["--train", folder / "*.tsv"],
        ["--input", EXAMPLE, "--kg", pipe],
    ):
        refused(job.attempt(*flags), f"{pipe} is a pipe")


def test_a_program_that_calls_a_command_keeps_its_own_settings(job_flags):
    program = "import gc, pipeline.inject as i; before = gc.get_threshold(); assert i.main() == 0; "
    program += "assert gc.get_threshold() == before"
    assert subprocess.run([sys.executable, "-c", program, *map(str, job_flags), "--input", EXAMPLE]).returncode == 0


@pytest.mark.parametrize("module", ["pipeline.inject", "pipeline.load_kg", "pipeline.jobs.dataset.units"])
def test_no_slow_library_is_imported_before_a_command_needs_it(module):
    program = f"import sys, {module}; print(*{{'pandas', 'scipy', 'numba', 'apache_beam'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == []


def test_only_the_dask_runner_needs_dask():
    program = "import sys; sys.modules.update(dask=None, distributed=None); import pipeline.beam.runner"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_command_that_calls_another_can_still_import_what_that_one_skipped():
    program = (
        "from pipeline.support import process; from pipeline import cache; process.tune(); cache.main([]); import scipy"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_compiling_is_timed_apart(job_flags, job, out, tmp_path):
    """Only one module's kernels are compiled anew, to keep this quick."""
    program = """import time, numba.core.dispatcher as d, numba.core.caching as c, numba.core.event as e
import pipeline.inject as i
load, build = c.Cache.load_overload, d._FunctionCompiler.compile
c.Cache.load_overload = lambda cache, *a: None if cache._py_func.__name__ == "_unseen" else load(cache, *a)
c.Cache.save_overload = lambda *a: None
clock, skipped = time.perf_counter, []
time.perf_counter = e.timer = lambda: clock() + 1000 * len(skipped)
d._FunctionCompiler.compile = lambda *a: skipped.append(1) or build(*a)
raise SystemExit(i.main())"""
    subprocess.run([sys.executable, "-c", program, *map(str, job_flags), "--input", EXAMPLE], check=True)
    seconds = read_json(out / "manifest.json")["seconds"]
    assert 0 < seconds["injection"] < 1000 <= seconds["compiling"]
    assert "compiling kernels" in job("--input", EXAMPLE).out


def test_no_job_writes_over_what_it_reads(job, out, tmp_path):
    job("--input", EXAMPLE)
    before = snapshot(out)
    (link := tmp_path / "link").symlink_to(out)
    refused(job.attempt("--input", out, "--output", tmp_path / "again"), "holds shards", "cagbert train --shards")
    refused(job.attempt("--train", link / "train/*.parquet"), "holds the input")
    refused(job.attempt("--input", EXAMPLE, "--store", link / "store", "--kg", EXAMPLE / "graph.spo"), "overlap")
    assert snapshot(out) == before
    graph = shutil.copy(EXAMPLE / "graph.spo", write(tmp_path / "store/store.json", ""))
    refused(call(load_kg.main, "--kg", graph, "--store", graph.parent), "holds the input")


def test_labels_that_cannot_be_learnt_are_warned_of(job, tmp_path):
    train = write(tmp_path / "a.tsv", [("label", "text"), ("甲", "一"), ("乙", "二")])
    test = write(tmp_path / "b.tsv", [("label", "text"), ("甲", "三"), ("丙", "四")])
    assert (
        "test has labels that train lacks, and that can't be learnt: 丙." in job("--train", train, "--test", test).err
    )
    assert "can't be learnt" not in job("--train", train, "--test", same_rows(train)).err
    for second, warned in ((2, True), (4, False)):
        spans = [{"start": second, "end": 6, "type": "B"}, {"start": 0, "end": 4, "type": "A"}]
        rows = write(tmp_path / "spans.jsonl", json.dumps({"text": "北京大学医院", "label": spans}) + "\n")
        result = job("--train", rows)
        assert (result.status, "1 rows have overlapping spans" in result.err) == (0, warned)


def test_the_report_samples_enough_of_many_small_files(job, out, tmp_path):
    for day in range(40):
        write(tmp_path / f"days/{day}.tsv", example_rows(3, day))
    job("--train", tmp_path / "days/*.tsv")
    assert len(report.sample_rows(str(out), read_manifest(str(out)))["train"]) == 120


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return folders.cache_folder()


def test_the_cache_is_listed_and_cleared(own_cache, vocabulary, out):
    flags = ["--kg", EXAMPLE / "graph.spo", "--input", EXAMPLE, "--tokenizer", vocabulary, "--output", out]
    succeed(inject.main, *flags)
    teacher, [store] = write(own_cache / "teachers/abc/1.arrow", bytes(2_000_000)), own_cache.glob("stores/*/")
    listed = succeed(cache.main).out
    assert ("2.0 MB  teachers/abc" in listed, f"stores/{store.name}" in listed, "graph.spo" in listed) == (True,) * 3
    refused(call(cache.main, "clear", "../.."), "is not in")
    succeed(cache.main, "clear", "teachers")
    assert (teacher.exists(), store.exists()) == (False, True)
    with folders.lock(str(store)):
        assert "being written" in succeed(cache.main, "clear").err
    assert store.exists()
    succeed(cache.main, "clear")
    assert not store.exists()
    assert "nothing was rewritten" in succeed(inject.main, *flags).out


@pytest.mark.parametrize("kind", ["stores", "copies", "building", "teachers"])
def test_an_entry_is_kept_until_its_last_user_has_left(own_cache, kind):
    entry = own_cache / kind / "abc"
    with folders.in_use(entry):
        with folders.in_use(entry):
            write(entry / "part", "x")
        assert "by a running command" in succeed(cache.main, "clear").err
        assert entry.exists()
    succeed(cache.main, "clear")
    assert [path.name for path in entry.parent.iterdir()] == ["abc.lock"]


def test_an_entry_whose_user_was_killed_is_cleared(own_cache):
    entry = write(own_cache / "teachers/abc/part", "x").parent
    program = "import sys\nfrom pipeline.storage.folders import in_use\n"
    program += "with in_use(sys.argv[1]): print(flush=True), input()"
    with subprocess.Popen(
        [sys.executable, "-c", program, entry], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as user:
        user.stdout.readline()
        assert "is kept" in succeed(cache.main, "clear").err
        user.kill()
    succeed(cache.main, "clear")
    assert [path.name for path in entry.parent.iterdir()] == ["abc.lock"]


def test_after_the_compile_command_nothing_is_left_to_compile(tmp_path, job_flags):
    """Every kernel is loaded, with the types that a job gives it."""
    program = """import sys, numba.core.dispatcher as d, pipeline.compile as c, pipeline.inject as i
from kg import kernels
assert c.main([]) == 0
own = [module for name, module in sys.modules.items() if name.startswith(("kg", "pipeline"))]
waiting = [value for module in own for value in vars(module).values() if isinstance(value, kernels._LazyKernel)]
assert not [kernel for kernel in waiting if kernel in kernel.function.__globals__.values()]
d.Dispatcher.compile = None
assert i.main(sys.argv[1:]) == 0"""
    flags = [*job_flags, "--train", EXAMPLE / "posts.csv", "--split", "8:1:1", "--marks"]
    flags += ["--kg", EXAMPLE / "entities.csv", "--store", tmp_path / "store"]
    subprocess.run([sys.executable, "-c", program, *map(str, flags)], check=True)


def test_a_read_only_install_compiles_at_most_once(tmp_path):
    program = "import os, sys, one\nfrom kg import kernels\nif sys.argv[1:]: os.access = lambda *_: False\n"
    program += "print(one.twice(2), kernels.seconds_compiling() > 0)"
    write(tmp_path / "site/one.py", "from kg.kernels import kernel\n@kernel\ndef twice(n): return 2 * n\n")

    def compiles(*arguments, **variables):
        own = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"} | {
            "TMPDIR": str(tmp_path)
        }
        return subprocess.check_output(
            [sys.executable, "-Bc", program, *arguments], cwd=tmp_path / "site", env=own | variables
        )

    blocked = write(tmp_path / "site/__pycache__", "")  # Not even root can write into a file.
    assert [compiles(XDG_CACHE_HOME=str(blocked)) for _ in range(2)] == [b"4 True\n", b"4 False\n"]
    blocked.unlink()
    assert [compiles(), compiles("read-only", NUMBA_CACHE_DIR=str(tmp_path / "elsewhere"))] == [
        b"4 True\n",
        b"4 False\n",
    ]


@pytest.mark.slow
def test_importing_beam_is_silent_where_logging_is_set_up():
    program = "import logging; logging.basicConfig(); import pipeline.beam; logging.warning('ours')"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert result.stderr == "WARNING:root:ours\n"
