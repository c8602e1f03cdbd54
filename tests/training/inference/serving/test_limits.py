"""A real server on loopback, in this process, so that a test can hold its model still and see what it is given."""

import contextlib
import threading

import jsonschema
import pytest
from fastapi.openapi.models import OpenAPI
from prometheus_client.parser import text_string_to_metric_families

from tests.support import shard_rows
from tests.training.inference.serving.support import HEAD, answer_on, ask, connect, health, send, wait_until
from tests.training.support import TASKS
from training import serve
from training.inference.serving.server import Server
from training.predictor import Predictor
from training.settings import ServeSettings

pytestmark = pytest.mark.slow


class Served:
    """`batches` has the tokens of each call of the model, and `failure` is an error with the words that cause it."""

    def __init__(self, settings, listener):
        service = serve.open_service(settings)
        run = service.run
        self.port, self.batches, self.failure, self._allowed = listener.getsockname()[1], [], None, None
        self._infer, run._infer, self._turn, self.prepared = run._infer, self._watched, threading.Lock(), []
        self.server = Server(service, settings)
        self.thread = threading.Thread(target=self.server.run, args=([listener],))

    def _watched(self, examples):
        self.prepared.append(len(examples))
        with self._turn:  # As in the encoder.
            self.batches.append(int(examples.lengths().sum()))
            if allowed := self._allowed:
                allowed.acquire()
        if self.failure and self.failure[1] in "".join(examples.rows.column("text_a").to_pylist()):
            raise self.failure[0]
        return self._infer(examples)

    def hold(self, text="好"):
        """Send a request, and stop the model inside its first batch."""
        self._allowed, before = threading.Semaphore(0), len(self.batches)
        connection = send(self.port, text)
        wait_until(lambda: len(self.batches) > before)
        return connection

    def allow(self, batches):
        self._allowed.release(batches)

    def release(self):
        allowed, self._allowed = self._allowed, None
        if allowed:
            allowed.release()

    def wait_for(self, requests):
        wait_until(lambda: health(self.port)["waiting"] == requests)


@pytest.fixture
def start(run_for):
    with contextlib.ExitStack() as stack:

        def start(task="single", *flags, **given):
            settings = ServeSettings(run_for(task, *flags), device="cpu", **given)
            served = Served(settings, stack.enter_context(serve.listen("127.0.0.1", 0)))
            served.thread.start()
            stack.callback(served.thread.join)
            stack.callback(setattr, served.server, "should_exit", True)
            stack.callback(served.release)
            return served

        yield start


@pytest.fixture
def long_text(shards_for):
    return "，".join(row["text_a"] for row in shard_rows(shards_for("ner"), "test") * 8)


def samples(port):
    families = text_string_to_metric_families(ask(port, path="/metrics")[1])
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def test_a_long_text_is_read_in_bounded_batches_and_others_pass_between_them(start, run_for, long_text):
    served = start("ner", batch_tokens=256)
    large = served.hold(long_text)
    medium, small = send(served.port, long_text[:700]), send(served.port, "去")
    served.wait_for(3)
    served.allow(3)  # The batch under way, and one for each new lane.
    assert answer_on(small)[0] == 200
    served.allow(12)
    assert (answer_on(medium)[0], health(served.port)["waiting"]) == (200, 1)
    served.release()
    [ours], [direct] = answer_on(large)[1]["predictions"], Predictor(run_for("ner")).predict([long_text])
    assert ours == direct | {"scores": pytest.approx(direct["scores"], abs=1e-4)}
    assert len(ours["label"]) > 100
    assert max(served.batches) <= 256 + 256  # The last window may pass the bound.


def test_many_texts_and_many_requests_are_batched_by_tokens(start, run_for, shards_for):
    served, texts = start(batch_tokens=100), [row["text_a"] for row in shard_rows(shards_for("single"), "test")]
    held = served.hold()
    connections = [send(served.port, *texts), *(send(served.port, text) for text in texts[:30])]
    served.wait_for(32)
    served.release()
    labels = [found["label"] for connection in connections for found in answer_on(connection)[1]["predictions"]]
    assert labels == [found["label"] for found in Predictor(run_for("single")).predict(texts + texts[:30])]
    assert answer_on(held)[0] == 200
    assert max(served.batches) < 120 and len(served.batches) < 30


def test_the_next_batch_is_prepared_while_the_encoder_runs(start):
    served = start()
    connections = [served.hold(), send(served.port, "好", "书")]
    wait_until(lambda: served.prepared == [1, 2])
    connections += [send(served.port, "好") for _ in range(4)]
    served.wait_for(6)
    assert len(served.batches) == 1
    served.release()
    assert [answer_on(connection)[0] for connection in connections] == [200] * 6
    assert served.prepared == [1, 2, 4]


def test_few_large_bodies_are_held_at_once_and_small_ones_still_get_in(start, monkeypatch):
    monkeypatch.setattr("training.inference.serving.app._LARGE_BYTES", 100)
    monkeypatch.setattr("training.inference.serving.app._MOST_LARGE", 2)
    served = start()
    held, arriving = served.hold("好" * 50), connect(served.port, HEAD % 500 + b" " * 200)
    small = send(served.port, "好")
    served.wait_for(2)
    assert answer_on(send(served.port, "好" * 50))[0] == 503
    arriving.close()
    served.release()
    assert [answer_on(connection)[0] for connection in (held, small, send(served.port, "好" * 50))] == [200] * 3


def test_requests_whose_clients_left_give_up_their_places_and_are_not_computed(start, long_text, monkeypatch):
    monkeypatch.setattr("training.inference.serving.app._MOST_WAITING", 5)
    served = start("ner", batch_tokens=512)
    connections = [served.hold(long_text), *(send(served.port, text) for text in ("去", "来", "玩", long_text))]
    served.wait_for(5)
    assert ask(served.port, {"texts": ["去"]}) == (503, {"detail": "5 requests are waiting already."})
    for connection in connections:
        connection.close()
    served.wait_for(0)
    served.release()
    assert [ask(served.port, {"texts": ["去"]})[0] for _ in range(2)] == [200, 200]
    assert served.batches[2:] == [3, 3]  # After the batch under way, and the one that was prepared beside it.
    assert samples(served.port)["cagbert_requests_total", "499"] == 5


def test_a_request_must_arrive_in_time_but_its_answer_may_take_longer(start, caplog):
    served = start(request_seconds=0.5, max_body_bytes=100)
    held = served.hold()
    for slow in [connect(served.port, part) for part in (b"", HEAD[:30], HEAD % 50 + b'{"te')]:
        assert answer_on(slow) == (408, {"detail": "The request did not arrive whole within 0.5 seconds."})
    with connect(served.port, HEAD % 999) as refused:  # Which then goes on sending its body.
        assert b" 413 " in refused.recv(20)
        refused.sendall(b"x")
        assert refused.makefile("rb").read().count(b"HTTP/") == 0
    served.release()
    assert answer_on(held)[0] == 200
    assert samples(served.port)["cagbert_dropped_connections_total", "408"] == 3
    assert not caplog.records


def test_an_idle_connection_is_kept_for_as_long_as_the_flag_says(start):
    brief, usual = start(keep_alive_seconds=1), start(request_seconds=0.5)
    with send(usual.port) as kept, send(brief.port) as closed:
        assert closed.makefile("rb").read().endswith(b'{"predictions": []}\n')
        kept.sendall(b"GET /health HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n")
        assert kept.makefile("rb").read().count(b" 200 OK") == 2


def test_with_no_room_a_silent_client_goes_before_a_new_one(start, monkeypatch):
    served = start()
    held, silent = served.hold(), connect(served.port, HEAD % 50)
    health(served.port)
    monkeypatch.setattr("training.inference.serving.server._most_connections", lambda: 2)
    second = send(served.port, "好")
    assert answer_on(silent) == (503, {"detail": "The server has 2 connections already."})
    wait_until(lambda: len(served.server.batcher.unanswered) == 2)
    assert answer_on(connect(served.port))[0] == 503
    served.release()
    assert (answer_on(held)[0], answer_on(second)[0]) == (200, 200)


def test_health_says_when_the_model_is_stuck_and_when_it_is_no_longer(start):
    served = start(stuck_seconds=0.2)
    held = served.hold()
    wait_until(lambda: ask(served.port, path="/health")[0] == 503)
    assert ("is stuck" in health(served.port)["problem"], samples(served.port)["cagbert_healthy",]) == (True, 0)
    assert ask(served.port, {"texts": ["好"]})[0] == 503
    served.release()
    assert answer_on(held)[0] == 200
    wait_until(lambda: health(served.port)["status"] == "ok")


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_health_says_when_the_models_thread_has_died(start):
    served = start()
    served.failure = SystemExit(), ""
    assert ask(served.port, {"texts": ["好"]})[0] == 503
    status, answer = ask(served.port, path="/health")
    assert (status, answer["status"], "has died" in answer["problem"]) == (503, "failing", True)


def test_a_text_that_fails_harms_no_other_and_a_model_that_always_fails_is_unhealthy(start):
    served = start()
    served.failure = RuntimeError("planted"), "坏"
    connections = [served.hold(), *(send(served.port, text) for text in "好坏好")]
    served.wait_for(4)
    served.release()
    assert [answer_on(connection)[0] for connection in connections] == [200, 200, 500, 200]
    assert health(served.port)["status"] == "ok"
    served.failure = RuntimeError("planted"), ""
    assert ask(served.port, {"texts": ["好"]})[0] == 500
    assert health(served.port)["problem"] == "The model fails on any text: planted"
    served.failure = None
    wait_until(lambda: health(served.port)["status"] == "ok")


def test_stopping_refuses_what_has_not_finished_in_time(start, caplog):
    served = start(stop_seconds=0.1)
    connections = [served.hold(), connect(served.port, HEAD % 50), send(served.port, "好")]
    served.wait_for(2)
    served.server.should_exit = True
    assert list(map(answer_on, connections)) == [(503, {"detail": "The server is stopping."})] * 3
    served.thread.join(60)
    assert (served.thread.is_alive(), caplog.records) == (False, [])


def closed_to_other_keys(schema):
    if isinstance(schema, dict):
        closed = {"additionalProperties": False} if "properties" in schema else {}
        return {key: closed_to_other_keys(value) for key, value in schema.items()} | closed
    return schema


@pytest.mark.parametrize("task", TASKS)
def test_the_openapi_schemas_are_those_of_the_real_requests_and_answers(start, shards_for, task):
    port, row = start(task, max_texts=2).port, shard_rows(shards_for(task), "test")[0]
    document = ask(port, path="/openapi.json")[1]
    OpenAPI.model_validate(document)

    def conforms(value, part):
        schema = part["content"]["application/json"]["schema"] | {"components": document["components"]}
        return jsonschema.Draft202012Validator(closed_to_other_keys(schema)).is_valid(value)

    predict, statuses = document["paths"]["/predict"]["post"], set()
    for texts in ([], [row["text_a"]], [[row["text_a"]]], [[row["text_a"], "高"]], ["好"] * 3, [1], "好"):
        for more in ({}, {"top_k": 1}, {"top_k": None}, {"top_k": 0}, {"top_k": "1"}, {"other": 1}):
            status, answer = ask(port, body := {"texts": texts, **more})
            assert conforms(body, predict["requestBody"]) == (status == 200), body
            assert conforms(answer, predict["responses"][str(status)]), answer
            statuses.add(status)
    assert statuses == {200, 413, 422}
    assert not conforms({"predictions": [{"label": "山"}]}, predict["responses"]["200"])
    assert conforms(health(port), document["paths"]["/health"]["get"]["responses"]["200"])
    assert [ask(port, path=page)[0] for page in ("/docs", "/redoc")] == [404, 404]


def test_metrics_count_requests_texts_and_batches(start):
    port = start().port
    assert [ask(port, {"texts": texts})[0] for texts in (["好", "坏"], ["好"], [1])] == [200, 200, 422]
    wait_until(lambda: samples(port)["cagbert_batch_seconds_count",] == 2)
    found = samples(port)
    assert (found["cagbert_requests_total", "200"], found["cagbert_requests_total", "422"]) == (2, 1)
    names = ("texts_total", "request_seconds_count", "waiting_requests", "healthy", "store_warning")
    assert [found[f"cagbert_{name}",] for name in names] == [3, 2, 0, 1, 0]
    assert found["process_open_fds",] > 0
