"""Real Dask workers, Beam's job service and an S3 server, all on loopback."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time

import pyarrow.fs
import pytest

from benchmarks.harness import dask_cluster, free_port
from kg.errors import CagbertError
from pipeline import inject
from pipeline.api import Injector
from pipeline.shards.manifest import read_manifest, read_verified
from pipeline.storage import folders, fs, s3_lock
from tests.pipeline.support import wait_for_receipts
from tests.support import (
    EXAMPLE,
    example_rows,
    inject_command,
    refused,
    succeed,
    write,
)
from training.data.splits import open_split

SECRET = "dummy-secret-for-tests"


@contextlib.contextmanager
def serving(command, port):
    with subprocess.Popen(
        [sys.executable, "-m", *command], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as server:
        try:
            deadline = time.monotonic() + 60
            while True:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                assert time.monotonic() < deadline
                time.sleep(0.1)
            yield
        finally:
            server.kill()


@pytest.fixture(scope="module")
def s3():
    port = free_port()
    with pytest.MonkeyPatch.context() as patch, serving(["moto.server", "-H", "127.0.0.1", "-p", str(port)], port):
        patch.delenv("AWS_ENDPOINT_URL_S3", raising=False)
        for name, value in {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_REGION": "us-east-1",
        }.items():
            patch.setenv(name, value)
        endpoint = os.environ["AWS_ENDPOINT_URL"]
        pyarrow.fs.S3FileSystem(endpoint_override=endpoint, region="us-east-1", allow_bucket_creation=True).create_dir(
            "bucket"
        )
        yield "s3://bucket"


@pytest.fixture
def local(tmp_path, vocabulary, small_units):
    """The flags of a job but for its store and output, and the hashes of its shards when run in this process."""
    rows = write(tmp_path / "train.tsv", [*example_rows(400), ("bad",)])
    flags = ["--kg", EXAMPLE / "graph.spo", "--train", rows, "--tokenizer", vocabulary]
    succeed(inject.main, *flags, "--store", tmp_path / "local-store", "--output", tmp_path / "local")
    return flags, shards_of(tmp_path / "local")


def shards_of(folder):
    return [
        read_verified(str(folder), file.path, file.sha256) for file in read_manifest(str(folder)).splits["train"].files
    ]


def test_s3_holds_inputs_store_and_shards(s3, local, tmp_path, vocabulary):
    fs.copy(str(EXAMPLE / "graph.spo"), f"{s3}/one/graph.spo")
    fs.copy(str(tmp_path / "train.tsv"), f"{s3}/one/days/1.tsv")
    flags = [
        "--kg",
        f"{s3}/one/graph.spo",
        "--store",
        f"{s3}/one/store",
        "--output",
        f"{s3}/one/out",
        "--tokenizer",
        vocabulary,
    ]
    flags += ["--train", f"{s3}/one/days/*.tsv"]
    result = succeed(inject.main, *flags)
    assert shards_of(f"{s3}/one/out") == local[1]
    assert SECRET not in result.out + result.err + fs.read(f"{s3}/one/out/manifest.json").decode()
    assert len(open_split(f"{s3}/one/out", read_manifest(f"{s3}/one/out"), "train", tmp_path / "cache")) == 400
    assert "nothing was rewritten" in succeed(inject.main, *flags).out

    succeed(inject.main, *flags, "--max-facts", 1)
    assert len(fs.names_in(f"{s3}/one/out/train")) == len(local[1])
    assert folders.WORK not in fs.names_in(f"{s3}/one/out") + fs.names_in(f"{s3}/one/store")

    [copy] = folders.cache_folder().glob("copies/*/data-*/facts.mdb")
    good = copy.read_bytes()
    fs.write(str(copy), good[:-1] + b"\xff")
    assert Injector(f"{s3}/one/store", vocabulary).inject(["泰山"])[0]["facts"]
    assert copy.read_bytes() == good


def test_a_failed_write_publishes_no_object(s3):
    with pytest.raises(ZeroDivisionError), fs.create(f"{s3}/half") as file:
        file.write(b"half")
        raise ZeroDivisionError
    assert not fs.is_file(f"{s3}/half")


@pytest.mark.parametrize(
    "url", [f"s3://key:{SECRET}@bucket/out", f"s3://bucket/out?secret_key={SECRET}", f"ftp://a:{SECRET}@b/c"]
)
def test_a_url_with_a_secret_is_refused_without_showing_it(job, url):
    result = job("--input", EXAMPLE, "--output", url, "--json")
    refused(result, "s3://")
    assert SECRET not in result.out + result.err


def test_a_lease_excludes_others_until_its_holder_is_dead(s3, tmp_path, monkeypatch):
    folder, here, elsewhere = f"{s3}/leased", tmp_path / "here", tmp_path / "elsewhere"
    with s3_lock.lease(folder, here, "") as check:
        assert not s3_lock._take(f"{folder}/.cagbert-leases", "other", here)
        assert not s3_lock._take(f"{folder}/.cagbert-leases", "other", elsewhere)
        check()
        monkeypatch.setattr(s3_lock, "EXPIRY", -1)
        assert s3_lock._take(f"{folder}/.cagbert-leases", "other", elsewhere)
        with pytest.raises(CagbertError, match="took over"):
            check()
    monkeypatch.undo()
    write(here / "other", "")  # What a killed job leaves: its object, and a lock file that nobody holds.
    assert s3_lock._take(f"{folder}/.cagbert-leases", "next", here)


def test_dask_gives_the_local_result_on_s3_and_when_workers_die(s3, local, tmp_path, job_flags, out, monkeypatch):
    monkeypatch.setenv("CAGBERT_WORKER_TIMEOUT", "2")
    with dask_cluster() as (address, workers):
        dask = ["--runner", "DaskRunner", "--dask_client_address", address]
        succeed(inject.main, *local[0], *dask, "--store", f"{s3}/dask/store", "--output", f"{s3}/dask/out")
        assert shards_of(f"{s3}/dask/out") == local[1]

        flags = [*job_flags, "--train", write(tmp_path / "long.tsv", example_rows(6000)), "--json"]
        succeed(inject.main, *flags, "--output", tmp_path / "expected")
        for worker, max_facts, status in zip(workers, (4, 1), (0, 1), strict=True):
            command = inject_command(*flags, *dask, *["--max-facts", max_facts] * status)
            with subprocess.Popen(command, stdout=subprocess.PIPE) as running:
                wait_for_receipts(running, out)
                worker.kill()
                [result] = json.loads(running.communicate(timeout=120)[0])["datasets"]
            assert (running.returncode, shards_of(out)) == (status, shards_of(tmp_path / "expected"))
        assert "no worker" in result["error"]


def test_an_absent_scheduler_is_reported(job):
    flags = ["--dask_client_address", f"tcp://127.0.0.1:{free_port()}", "--dask_connection_timeout", 1]
    result = job("--input", EXAMPLE, "--runner", "DaskRunner", *flags)
    assert (result.status, "127.0.0.1" in result.err, "Traceback" in result.err) == (1, True, False)


def test_the_graph_is_portable(local, tmp_path):
    port = free_port()
    with serving(["apache_beam.runners.portability.local_job_service_main", "--port", str(port)], port):
        portable = [
            "--runner",
            "PortableRunner",
            "--job_endpoint",
            f"localhost:{port}",
            "--environment_type",
            "LOOPBACK",
        ]
        succeed(inject.main, *local[0], *portable, "--store", tmp_path / "store", "--output", tmp_path / "portable")
    assert shards_of(tmp_path / "portable") == local[1]
