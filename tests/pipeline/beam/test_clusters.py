"""Real Dask workers, Beam's job service and an S3 server, all on loopback."""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time

import distributed
import psutil
import pyarrow.fs
import pytest

from benchmarks.harness import dask_cluster, free_port
from kg.errors import CagbertError
from pipeline import cache, inject, load_kg
from pipeline.api import Injector
from pipeline.shards import read_manifest, read_verified
from pipeline.storage import folders, fs, remote_lock, store_folder
from tests.pipeline.support import stored, wait_for_receipts
from tests.support import (
    EXAMPLE,
    ROOT,
    call,
    example_rows,
    inject_command,
    refused,
    succeed,
    write,
)
from tests.training.support import corpus_rows
from training import predict
from training.data.splits import open_split

pytestmark = pytest.mark.slow

SECRET = "dummy-secret-for-tests"


@contextlib.contextmanager
def serving(command, port, log=subprocess.DEVNULL):
    with subprocess.Popen([sys.executable, "-m", *command], stdout=subprocess.DEVNULL, stderr=log) as server:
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
def requests(tmp_path_factory):
    """The S3 server's log, with a line for each."""
    return tmp_path_factory.mktemp("moto") / "log"


@pytest.fixture(scope="module")
def s3(requests):
    port = free_port()
    server = ["moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with pytest.MonkeyPatch.context() as patch, requests.open("ab") as log, serving(server, port, log):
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
    assert fs.WORK not in fs.names_in(f"{s3}/one/out") + fs.names_in(f"{s3}/one/store")

    [copy] = folders.cache_folder().glob("copies/*/data-*/facts.mdb")
    good = copy.read_bytes()
    fs.write(str(copy), good[:-1] + b"\xff")
    assert Injector(f"{s3}/one/store", vocabulary).inject(["泰山"])[0]["facts"]
    assert copy.read_bytes() == good


def test_clearing_the_cache_spares_a_remote_store_that_is_being_built(s3, monkeypatch):
    cleared, publish = [], store_folder.publish

    def clear_then_publish(*arguments):
        cleared.append(call(cache.main, "clear", "building").err)
        publish(*arguments)

    monkeypatch.setattr(store_folder, "publish", clear_then_publish)
    succeed(load_kg.main, "--kg", EXAMPLE / "graph.spo", "--store", f"{s3}/spared")
    assert ("is being written" in cleared[0], store_folder.read_checked(f"{s3}/spared").triples > 0) == (True, True)


def test_a_bucket_can_be_addressed_as_a_host(s3, requests, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", os.environ["AWS_ENDPOINT_URL"].replace("127.0.0.1", "localhost"))
    monkeypatch.setenv("CAGBERT_S3_ADDRESSING", "virtual")
    fs.write(f"{s3}/hosted", b"found")
    assert fs.read(f"{s3}/hosted") == b"found"
    assert ("PUT /hosted" in requests.read_text(), "/bucket/hosted" in requests.read_text()) == (True, False)
    monkeypatch.undo()
    assert fs.read(f"{s3}/hosted") == b"found"


@pytest.mark.parametrize("runner", ["DirectRunner", "DaskRunner"])
def test_requests_grow_no_faster_than_the_graph(s3, requests, tmp_path, monkeypatch, runner):
    monkeypatch.setattr("pipeline.jobs.graph.CHUNK_BYTES", 2048)
    monkeypatch.setattr("pipeline.jobs.graph.PARTITION_BYTES", 4096)
    counts = []
    with dask_cluster(1) if runner == "DaskRunner" else contextlib.nullcontext([None]) as (address, *_):
        for size in (400, 1600):
            graph = write(tmp_path / f"{size}.spo", [(f"名字{n:05}", "类别", "城市") for n in range(size)])
            before, flags = requests.read_text().count("HTTP/1"), ["--dask_client_address", address] * bool(address)
            succeed(load_kg.main, "--kg", graph, "--store", f"{s3}/{runner}-{size}", "--runner", runner, *flags)
            counts.append(requests.read_text().count("HTTP/1") - before)
            assert len(stored(f"{s3}/{runner}-{size}")) == size
    assert 0 < counts[1] <= 4 * counts[0]


def test_other_schemes_of_pyarrow_hold_the_store_and_the_shards(local, tmp_path):
    flags = [*local[0], "--store", (tmp_path / "store").as_uri(), "--output", (tmp_path / "by-url").as_uri()]
    succeed(inject.main, *flags)
    assert shards_of(tmp_path / "by-url") == shards_of((tmp_path / "by-url").as_uri()) == local[1]
    assert "nothing was rewritten" in succeed(inject.main, *flags).out
    refused(call(inject.main, *flags, "--output", "oss://bucket/out"), "oss://", "CAGBERT_S3_ADDRESSING")


def test_local_workers_listen_only_on_loopback(job_flags, out, tmp_path):
    rows = write(tmp_path / "long.tsv", example_rows(6000))
    with subprocess.Popen(inject_command(*job_flags, "--train", rows, "--direct_num_workers", 2)) as running:
        wait_for_receipts(running, out)
        sockets = [each for child in psutil.Process(running.pid).children(True) for each in child.net_connections()]
    hosts = [each.laddr.ip.removeprefix("::ffff:") for each in sockets if each.status == psutil.CONN_LISTEN]
    assert (running.returncode, len(hosts) >= 4, set(hosts) - {"127.0.0.1", "::1"}) == (0, True, set())


def test_workers_that_pause_for_memory_fail_the_job(job, monkeypatch):
    monkeypatch.setenv("CAGBERT_WORKER_TIMEOUT", "2")
    with dask_cluster(1) as (address, _), distributed.Client(address) as client:
        client.run(lambda dask_worker: setattr(dask_worker.memory_manager, "memory_pause_fraction", 1e-4))
        result = job.attempt("--input", EXAMPLE, "--runner", "DaskRunner", "--dask_client_address", address)
    assert (result.status, "1 paused" in result.err, "--memory-limit" in result.err) == (1, True, True)


def test_a_failed_write_publishes_no_object(s3):
    with pytest.raises(ZeroDivisionError), fs.create(f"{s3}/half") as file:
        file.write(b"half")
        raise ZeroDivisionError
    assert not fs.is_file(f"{s3}/half")


@pytest.mark.parametrize(
    "url", [f"s3://key:{SECRET}@bucket/out", f"s3://bucket/out?secret_key={SECRET}", f"ftp://a:{SECRET}@b/c"]
)
def test_a_url_with_a_secret_is_refused_without_showing_it(job, url):
    result = job.attempt("--input", EXAMPLE, "--output", url, "--json")
    refused(result, "s3://")
    assert SECRET not in result.out + result.err


def test_a_lease_excludes_others_until_its_holder_is_dead(s3, tmp_path, monkeypatch):
    folder, here, elsewhere = f"{s3}/leased", tmp_path / "here", tmp_path / "elsewhere"
    with remote_lock.lease(folder, here, "") as check:
        assert not remote_lock._take(f"{folder}/.cagbert-leases", "other", here)
        assert not remote_lock._take(f"{folder}/.cagbert-leases", "other", elsewhere)
        check()
        monkeypatch.setattr(remote_lock, "EXPIRY", -1)
        assert remote_lock._take(f"{folder}/.cagbert-leases", "other", elsewhere)
        with pytest.raises(CagbertError, match="took over"):
            check()
    monkeypatch.undo()
    write(here / "other", "")  # What a killed job leaves: its object, and a lock file that nobody holds.
    assert remote_lock._take(f"{folder}/.cagbert-leases", "next", here)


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


def test_dask_predicts_a_corpus_on_s3_with_a_run_that_is_there_too(s3, tmp_path, monkeypatch):
    monkeypatch.setattr("training.inference.corpus_job.CHUNK_BYTES", 4096)
    run, samples = ROOT / "tests/samples/run-v2", ROOT / "tests/samples"
    for folder in (run, samples / "store-v2"):
        for path in (path for path in folder.rglob("*") if path.is_file()):
            fs.copy(str(path), f"{s3}/tagging/{path.relative_to(samples)}")
    rows = write(tmp_path / "rows.tsv", [row[1:] for row in example_rows(200)])
    flags = ["--input", rows, "--backend", "onnx", "--store", f"{s3}/tagging/store-v2"]
    succeed(predict.main, *flags, "--run", run, "--output-dir", tmp_path / "local")
    with dask_cluster() as (address, _):
        dask = ["--runner", "DaskRunner", "--dask_client_address", address]
        succeed(predict.main, *flags, *dask, "--run", f"{s3}/tagging/run-v2", "--output-dir", f"{s3}/tagging/out")
    assert corpus_rows(f"{s3}/tagging/out") == corpus_rows(tmp_path / "local")
    assert len(corpus_rows(tmp_path / "local")) == 200


def test_an_absent_scheduler_is_reported(job):
    flags = ["--dask_client_address", f"tcp://127.0.0.1:{free_port()}", "--dask_connection_timeout", 1]
    result = job.attempt("--input", EXAMPLE, "--runner", "DaskRunner", *flags)
    assert (result.status, "127.0.0.1" in result.err, "Traceback" in result.err) == (1, True, False)


def test_a_job_service_gets_the_graph_and_the_package_and_names_the_job(local, tmp_path, monkeypatch):
    port = free_port()
    (staged := tmp_path / "staged").mkdir()
    monkeypatch.setenv("TMPDIR", str(staged))
    with serving(["apache_beam.runners.portability.local_job_service_main", "--port", str(port)], port):
        for name, environment in {"loopback": "LOOPBACK", "embedded": "beam:env:embedded_python:v1"}.items():
            flags = [
                "--runner",
                "PortableRunner",
                "--job_endpoint",
                f"localhost:{port}",
                "--environment_type",
                environment,
            ]
            result = succeed(inject.main, *local[0], *flags, "--store", tmp_path / "store", "--output", tmp_path / name)
            assert shards_of(tmp_path / name) == local[1]
            assert re.search(r"PortableRunner job \S*[0-9a-f-]{36} has started", result.err)
    [sent] = [path for path in staged.rglob("*.whl") if "cagbert" in path.name]
    wheel, site = shutil.copy(sent, tmp_path / sent.name[sent.name.index("cagbert") :]), tmp_path / "site"
    install = ["pip", "install", "--no-deps", "--no-index", "--target", site, wheel]
    subprocess.run([sys.executable, "-m", *install], check=True, capture_output=True)
    where = [sys.executable, "-c", "import pipeline.jobs.dataset.units as units; print(units.__file__)"]
    assert str(site) in subprocess.check_output(where, cwd=site, text=True)
    assert "Requires-Dist: lmdb" in next(site.glob("*.dist-info/METADATA")).read_text()
