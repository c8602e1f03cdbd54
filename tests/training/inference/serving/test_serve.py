"""The command, as a process on loopback."""

import contextlib
import json
import resource
import shutil
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from benchmarks.harness import server
from pipeline import load_kg
from tests.support import call, refused, shard_rows, succeed, triples, write
from tests.training.inference.serving.support import HEAD, ask, connect, health, wait_until
from training import serve
from training.predictor import Predictor

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def served(run_for, shards_for, tmp_path_factory):
    store = shutil.copytree(shards_for("single").parent / "store", tmp_path_factory.mktemp("served") / "store")
    flags = ["--store", store, "--max-texts", 8, "--max-body-bytes", 4096, "--store-seconds", 0.05]
    with server("--run", run_for("single"), *flags) as (process, port):
        yield process, port, store


def test_concurrent_requests_are_batched_and_each_gets_its_own_answers(served, run_for, shards_for):
    port, texts = served[1], [row["text_a"] for row in shard_rows(shards_for("single"), "test")]
    before = ask(port, path="/health")[1]
    assert (before["labels"], before["limits"]) == (["山", "水"], {"max_body_bytes": 4096, "max_texts": 8})
    with ThreadPoolExecutor(16) as threads:
        bodies = [{"texts": texts[at : at + 2], "top_k": 1 + at % 4 // 2} for at in range(0, 100, 2)]
        answers = [
            found for _, answer in threads.map(lambda body: ask(port, body), bodies) for found in answer["predictions"]
        ]
    for at, (ours, direct) in enumerate(zip(answers, Predictor(run_for("single")).predict(texts), strict=True)):
        assert ours | {"scores": None} == direct | {"scores": None}
        assert (len(ours["scores"]), ours["scores"][ours["label"]]) == (
            1 + at % 4 // 2,
            pytest.approx(max(direct["scores"].values()), abs=1e-4),
        )
    assert ask(port, path="/health")[1]["batches"] - before["batches"] < len(bodies)


def test_bad_requests_are_named(served):
    port = served[1]
    bad = [b"", b"\xff{", b"[" * 4000, [], {"text": "好"}, {"texts": "好"}, {"texts": [1]}, {"texts": [{"text": "好"}]}]
    bad += [{"texts": [["好", "坏"]]}, {"texts": ["好"], "top_k": 0}, {"texts": ["好"], "top_k": "1"}]
    assert [ask(port, body)[0] for body in bad] == [422] * len(bad)
    assert ask(port, {"texts": ["好"] * 9}) == (413, {"detail": "There are 9 texts, and the limit is 8 a request."})
    assert ask(port, iter([b" " * 3000] * 2))[0] == 413  # In chunks, with no length given.
    assert [len(ask(port, {"texts": texts})[1]["predictions"]) for texts in ([], ["", "\ud800"])] == [0, 2]
    with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
        connection.sendall(b"POST /predict HTTP/1.1\r\nHost: a\r\nContent-Length: 999999999\r\n\r\n")
        assert b" 413 " in connection.recv(100)  # Before any of the body is sent.


def test_a_port_in_use_is_refused(served, run_for):
    refused(call(serve.main, "--run", run_for("single"), "--port", served[1]), "Can't listen on 127.0.0.1")


def test_more_half_sent_bodies_than_descriptors_stop_nobody(served):
    process, port, _ = served
    usual = resource.prlimit(process.pid, resource.RLIMIT_NOFILE)
    with contextlib.ExitStack() as stack:
        resource.prlimit(process.pid, resource.RLIMIT_NOFILE, (160, usual[1]))
        stack.callback(resource.prlimit, process.pid, resource.RLIMIT_NOFILE, usual)
        for _ in range(200):
            stack.enter_context(connect(port, HEAD % 50 + b"{"))
        assert ask(port, {"texts": ["好"]})[0] == 200
        assert psutil.Process(process.pid).num_fds() < 120


def facts_about_taishan(port):
    status, answer = ask(port, {"texts": ["去泰山"]})
    assert status == 200
    return triples(answer["predictions"][0])


def test_replaced_stores_are_closed(served, store_of):
    process, port, store = served
    others, counts = [store_of([("泰山", "类别", kind)]) for kind in "甲乙"], []
    for turn in range(6):
        shutil.rmtree(store)
        shutil.copytree(others[turn % 2], store)
        wait_until(lambda kind="甲乙"[turn % 2]: facts_about_taishan(port) == [("泰山", "类别", kind)])
        mapped = {part.path for part in psutil.Process(process.pid).memory_maps() if "cagbert-store-" in part.path}
        counts.append(len(mapped))
    assert counts == [3] * 6  # The files of one store.
    descriptors = Path(f"/proc/{process.pid}/fd").iterdir()
    assert {str(link.resolve()) for link in descriptors if "cagbert-store-" in str(link.resolve())} <= {
        f"{path.removesuffix(' (deleted)')} (deleted)" for path in mapped
    }


def test_a_store_that_is_written_over_in_place_is_reported_and_harms_no_request(served, store_of):
    _, port, store = served
    whole, expected = store_of([("泰山", "类别", "丙")]), [("泰山", "类别", "丙")]
    shutil.copytree(whole, store, dirs_exist_ok=True)  # As cp -r does, it cuts each file to nothing, then writes.
    wait_until(lambda: facts_about_taishan(port) == expected)
    for keeps_size in (False, True):
        for path in store.glob("data-*/*"):
            path.write_bytes(bytes(path.stat().st_size * keeps_size))
        wait_until(lambda: "damaged" in (health(port)["store_warning"] or ""))
        assert (facts_about_taishan(port), health(port)["status"]) == (expected, "ok")
        shutil.copytree(whole, store, dirs_exist_ok=True)
        wait_until(lambda: health(port)["store_warning"] is None)


def test_a_rebuilt_store_is_served_with_no_failed_request_and_the_server_stops_cleanly(served, tmp_path):
    process, port, store = served

    def until_it_knows(kind):
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            if facts_about_taishan(port) == [("泰山", "类别", kind)]:
                return True
        return False

    with ThreadPoolExecutor(3) as threads:
        for kind in "山水":
            clients = [threads.submit(until_it_knows, kind) for _ in range(3)]
            succeed(load_kg.main, "--kg", write(tmp_path / "g", [("泰山", "类别", kind)]), "--store", store)
            assert all(client.result() for client in clients)
    shutil.rmtree(store)
    wait_until(lambda: "holds no store" in (health(port)["store_warning"] or ""))
    assert until_it_knows("水")

    body = json.dumps({"texts": ["好"]}).encode()
    with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
        connection.sendall(HEAD % len(body))
        ask(port, path="/health")  # By now the server has read that too.
        process.send_signal(signal.SIGTERM)
        time.sleep(0.3)
        connection.sendall(body)
        assert b" 200 " in connection.recv(100)
    assert process.wait(60) == 0
