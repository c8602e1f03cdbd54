import contextlib
import gzip
import itertools
import json
import os
import resource
import subprocess
import threading
import time

import psutil
import pytest

from kg.errors import InputError
from pipeline.jobs.dataset import plan, units
from pipeline.readers import tables
from pipeline.shards import read_manifest, read_verified
from pipeline.storage import fs, store_folder
from tests.pipeline.support import wait_for_receipts
from tests.support import (
    EXAMPLE,
    example_rows,
    inject_command,
    refused,
    shard_rows,
    snapshot,
    write,
)

pytestmark = pytest.mark.slow


class Killed(BaseException):
    """Nothing catches this, so the files are left as a kill would leave them."""


def whole_output(folder):
    manifest = read_manifest(str(folder))
    return {relative: read_verified(str(folder), relative, digest) for relative, digest in manifest.hashes().items()}


@pytest.fixture
def long_job(job_flags, tmp_path):
    """The command of a job with a few hundred units, and its texts."""
    rows = example_rows(12_000)
    return inject_command(*job_flags, "--train", write(tmp_path / "long.tsv", rows)), [text for _, text in rows[1:]]


def test_a_kill_before_any_rename_leaves_a_whole_store_and_output(job, out, tmp_path, vocabulary, monkeypatch):
    other = write(tmp_path / "other/vocab.txt", (vocabulary / "vocab.txt").read_text("utf-8") + "more\n").parent
    versions = [
        [
            *("--kg", write(tmp_path / f"{n}.spo", [("泰山", "类别", f"山{n}")]), "--store", tmp_path / "store"),
            *("--train", write(tmp_path / f"{n}.tsv", [*example_rows(9), (f"bad {n}",)]), "--tokenizer", tokenizer),
        ]
        for n, tokenizer in enumerate((vocabulary, other))
    ]
    job(*versions[1])
    new, replace = whole_output(out), os.replace
    job(*versions[0])
    old = whole_output(out)
    for moment in itertools.count():
        renames = itertools.count()

        def dying(source, target, renames=renames, moment=moment):
            if next(renames) >= moment:
                raise Killed
            replace(source, target)

        with monkeypatch.context() as patch, contextlib.suppress(Killed, RuntimeError):
            patch.setattr(os, "replace", dying)
            job.attempt(*versions[1])
        store_folder.read_checked(str(tmp_path / "store"))
        if whole_output(out) == new:
            break
        assert whole_output(out) == old
        job(*versions[0])
        assert {name: data for name, (data, _) in snapshot(out).items() if name != "manifest.json"} == old
    assert moment > 15


def test_a_killed_job_takes_its_workers_along_and_the_next_resumes(job, out, long_job):
    job("--input", EXAMPLE)
    before, (command, texts) = whole_output(out), long_job
    with subprocess.Popen([*command, "--direct_num_workers", "2"]) as first:
        wait_for_receipts(first, out)
        family = psutil.Process(first.pid).children(recursive=True)
        first.kill()
    deadline = time.monotonic() + 20
    for process in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline
    assert (len(family), whole_output(out)) == (3, before)
    finished = {
        path: path.stat().st_mtime_ns
        for receipt in out.glob(".cagbert-work/receipts/*.json")
        for path in out.glob(f"train/{receipt.stem}.*")
    }
    assert "resuming" in subprocess.run(command, check=True, capture_output=True, text=True).stderr
    assert all(path.stat().st_mtime_ns == time_ns for path, time_ns in finished.items())
    assert [row["text_a"] for row in shard_rows(out)] == texts
    assert snapshot(out).keys() == {*whole_output(out), "manifest.json"}


def test_a_dead_worker_ends_the_job_with_a_message(out, long_job):
    with subprocess.Popen([*long_job[0], "--direct_num_workers", "2"], stderr=subprocess.PIPE, text=True) as running:
        wait_for_receipts(running, out)
        psutil.Process(running.pid).children()[0].children()[0].kill()
        errors = running.communicate(timeout=60)[1]
    assert (running.returncode, "resumes" in errors, "Traceback" in errors) == (1, True, False)
    assert not (out / "manifest.json").exists()


def test_no_room_to_write_ends_the_job_with_a_message(job, job_flags, out, tmp_path):
    job("--input", EXAMPLE)
    before = whole_output(out)
    command = inject_command(*job_flags, "--train", write(tmp_path / "t.tsv", example_rows(3000)), chunk_bytes=1 << 20)

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    result = subprocess.run(command, preexec_fn=limit, capture_output=True, text=True)
    assert (result.returncode, "Free some space" in result.stderr, "Traceback" in result.stderr) == (1, True, False)
    assert whole_output(out) == before


def test_two_jobs_at_once_take_turns(job_flags, out, tmp_path):
    flags = [*job_flags, "--kg", EXAMPLE / "graph.spo", "--store", tmp_path / "store", "--json"]
    command = inject_command(*flags, "--train", write(tmp_path / "t.tsv", example_rows(2000)))
    jobs = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    results = [json.loads(each.communicate(timeout=120)[0]) for each in jobs]
    assert sorted(result["datasets"][0]["status"] for result in results) == ["up to date", "written"]
    assert sorted(result["graph"]["status"] for result in results) == ["up to date", "written"]
    assert len(shard_rows(out)) == 2000


def test_a_reader_of_replaced_shards_is_told_so(job, out):
    job("--input", EXAMPLE)
    shard = read_manifest(str(out)).splits["train"].files[0]
    job("--input", EXAMPLE, "--max-facts", 1)
    with pytest.raises(InputError, match="was injected again"):
        read_verified(str(out), shard.path, shard.sha256)


def test_an_input_that_changes_under_the_job_is_noticed(job, tmp_path, monkeypatch):
    path, names_in = write(tmp_path / "t.tsv", example_rows(9)), fs.names_in

    def changing(folder):
        if folder.endswith("receipts"):
            write(path, example_rows(9, seed=1))
        return names_in(folder)

    monkeypatch.setattr(fs, "names_in", changing)
    refused(job.attempt("--train", path), "changed while it was being read")


def test_an_archive_that_changes_before_it_is_hashed_is_noticed(job, out, tmp_path, monkeypatch):
    """Workers read its unpacked pieces, so old rows would else be recorded under the new file's hash."""
    path, cut, digests, is_changed = tmp_path / "t.tsv.gz", tables.cut, plan.digests, threading.Event()
    path.write_bytes(gzip.compress(write(tmp_path / "old", example_rows(9)).read_bytes()))

    def cut_and_change(*arguments):
        pieces = cut(*arguments)
        path.write_bytes(gzip.compress(write(tmp_path / "new", example_rows(12)).read_bytes()))
        is_changed.set()
        return pieces

    with monkeypatch.context() as patch:
        patch.setattr(tables, "cut", cut_and_change)
        patch.setattr(plan, "digests", lambda paths: is_changed.wait(60) and digests(paths))
        refused(job.attempt("--train", path), "t.tsv.gz changed while it was being read")
    job("--train", path)
    assert len(shard_rows(out)) == 12


@pytest.mark.parametrize(("megabytes", "status"), [(3, 0), (300, 2)])
def test_a_huge_row_is_read_or_refused_under_a_2_gb_cap(job_flags, tmp_path, megabytes, status):
    path = write(tmp_path / "t.gz", gzip.compress(b"label\ttext\n1\t" + b"ab " * ((megabytes << 20) // 3), 1))

    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))

    command = inject_command(*job_flags, "--train", path, chunk_bytes=4 << 20)
    result = subprocess.run(command, preexec_fn=limit, capture_output=True, text=True)
    assert (result.returncode, "longer than the limit" in result.stderr) == (status, bool(status))


def test_a_worker_that_lacks_an_extra_names_it(job, monkeypatch):
    def lacks_torch(unit):
        raise ModuleNotFoundError(name="torch")

    monkeypatch.setattr(units.InjectUnit, "run", lacks_torch)
    result = job.attempt("--input", EXAMPLE)
    assert (result.status, "has no torch" in result.err, "the extra train" in result.err) == (1, True, True)
