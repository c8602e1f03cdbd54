"""`cagbert run`, night after night, on constructed rows whose labels only the graph tells."""

import json
import os
import threading
from pathlib import Path

import pytest

import cagbert
from cagbert.__main__ import main
from tests.support import EXAMPLE, call, read_json, refused, snapshot, succeed, write
from tests.training.inference.serving.support import ask, health, wait_until
from training import serve
from training.inference.serving.server import Server
from training.nightly import replacing
from training.settings import ServeSettings

NAMES = [(f"n{number}x", "山水火"[number % 3]) for number in range(100, 190)]
# The tables are out of order on purpose.
JOBS = """
kg = "graph.spo"
store = "store"
output = "shards"
tokenizer = "{encoder}"

[predictions.new]
run = "runs/places"
input = "new.txt"
output_dir = "predicted"

[indexes.faq]
input = "{faq}"
output = "index"
model = "none"

[runs.places]
shards = "shards/places"
output = "runs/places"
{run}

[datasets.places]
input = "places"
"""


class Nights:
    def __init__(self, folder, encoder):
        self.folder, self.encoder, self.run = folder, encoder, folder / "runs/places"
        write(folder / "graph.spo", [(name, "类别", kind) for name, kind in NAMES])
        write(folder / "new.txt", "去 n101x\n")
        self.rows("dev", NAMES[60:])
        self.rows("train", [item for item in NAMES[:30] if item[1] != "火"])
        self.table("graph_only = true")

    def table(self, keys):
        write(self.folder / "jobs.toml", JOBS.format(encoder=self.encoder, faq=EXAMPLE / "faq/faq.csv", run=keys))

    def rows(self, split, named):
        write(self.folder / f"places/{split}.tsv", [("label", "text"), *((kind, f"去 {name}") for name, kind in named)])

    def spoil(self):
        self.rows("train", [(name, "水火山"["山水火".index(kind)]) for name, kind in NAMES[:60]])

    def attempt(self, *flags):
        return call(main, "run", "--config", self.folder / "jobs.toml", "--json", *flags)

    def __call__(self, *flags, status=0):
        """The statuses of the graph, the dataset, the run, the index and the prediction."""
        result = self.attempt(*flags)
        assert result.status == status, result.err
        self.report = json.loads(result.out)
        tables = [self.report[group][0] for group in ("datasets", "runs", "indexes", "predictions")]
        return [table["status"] for table in (self.report["graph"], *tables)]

    @property
    def model(self):
        return (self.run / "run.json").read_bytes()


@pytest.fixture
def night(tmp_path, encoders):
    return Nights(tmp_path, encoders["bert"])


NEW, SAME, STALE = "written", "up to date", "stale"


def test_only_what_is_stale_is_done_and_a_dry_run_says_so_first(night, tmp_path):
    before = snapshot(tmp_path)
    assert (night("--dry-run"), snapshot(tmp_path)) == ([STALE] * 5, before)
    assert night() == [NEW] * 5
    before = snapshot(tmp_path)
    assert (night(), night("--dry-run"), snapshot(tmp_path)) == ([SAME] * 5, [SAME] * 5, before)
    write(tmp_path / "new.txt", "去 n102x\n")
    assert (night("--dry-run"), night()) == ([*[SAME] * 4, STALE], [*[SAME] * 4, NEW])
    write(tmp_path / "graph.spo", [(name, "类别", kind) for name, kind in NAMES] + [("泰山", "类别", "山")])
    assert (night("--dry-run"), night()) == ([STALE, STALE, STALE, SAME, STALE], [NEW, NEW, NEW, SAME, NEW])
    assert cagbert.run(tmp_path / "jobs.toml").ok


def test_a_better_run_replaces_and_a_worse_one_is_tried_only_once(night, tmp_path, monkeypatch):
    night()
    first = night.model
    night.rows("train", NAMES[:60])
    assert night() == [SAME, NEW, NEW, SAME, NEW]
    assert night.report["runs"][0]["scores"] == {"metric": "accuracy", "new": 1, "old": pytest.approx(2 / 3)}
    second = night.model
    assert second != first == (tmp_path / "runs/places.previous/run.json").read_bytes()

    night.spoil()
    assert night() == [SAME, NEW, "kept", SAME, SAME]
    monkeypatch.setattr(replacing.train, "run", None)
    assert (night(), night.model) == ([SAME, SAME, "kept", SAME, SAME], second)
    assert (
        "accuracy is 0.0000, and the old one's 1.0000" in succeed(main, "run", "--config", tmp_path / "jobs.toml").out
    )
    assert len(list((tmp_path / "runs/places.versions").glob("*/run.json"))) == 2


def test_going_back_to_the_previous_run_lasts(night, tmp_path):
    night()
    first = night.model
    night.rows("train", NAMES[:60])
    night()
    os.replace(tmp_path / "runs/places.previous", night.run)
    assert (night()[2], night.model) == ("kept", first)


def test_with_no_dev_split_a_run_is_replaced_only_if_its_table_says_so(night, tmp_path):
    (tmp_path / "places/dev.tsv").unlink()
    night()
    first = night.model
    night.spoil()
    assert (night(status=2), night.model) == ([SAME, NEW, "failed", SAME, "skipped"], first)
    assert "overwrite = true" in night.report["runs"][0]["error"]
    night.table("graph_only = true\noverwrite = true")
    assert night()[2] == NEW and night.model != first


def test_a_failure_stops_only_what_needs_it(night, tmp_path):
    write(tmp_path / "places/train.tsv", "")
    assert night(status=2) == [NEW, "failed", "skipped", NEW, "skipped"]
    (tmp_path / "graph.spo").unlink()
    assert night(status=2) == ["failed", "skipped", "skipped", SAME, "skipped"]


@pytest.mark.parametrize(
    ("keys", "phrase"),
    [("layer = 2", "Did you mean layers"), ('graph_only = true\nexport = "int8"', "no encoder to export")],
)
def test_a_mistake_in_a_table_is_refused_before_any_work(night, tmp_path, keys, phrase):
    night.table(keys)
    refused(night.attempt(), "[runs.places]", phrase)
    assert not (tmp_path / "store").exists()


def test_a_folder_of_the_users_own_is_never_replaced(night):
    mine = write(night.run / "notes.txt", "mine")
    assert (night(status=2)[2], mine.read_text()) == ("failed", "mine")


class KilledError(BaseException):
    pass


@pytest.mark.parametrize("renames", range(4))
def test_a_run_that_the_trainer_made_is_taken_over_wherever_the_job_is_killed(night, tmp_path, monkeypatch, renames):
    succeed(main, "inject", "--config", tmp_path / "jobs.toml")
    cagbert.train(tmp_path / "shards/places", output=night.run, graph_only=True)
    first = night.model
    assert night()[2] == SAME
    night.rows("train", NAMES[:60])
    moved = []

    def counted(move):
        def moving(path, target):
            if Path(target).parent == night.run.parent or path == night.run:
                moved.append(target)
                if len(moved) > renames:
                    raise KilledError
            return move(path, target)

        return moving

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", counted(Path.rename))
        patch.setattr(Path, "replace", counted(Path.replace))
        try:
            night()
        except KilledError:
            assert renames < 3
    night()
    assert read_json(night.run / "metrics.json")["dev"]["accuracy"] == 1
    assert (tmp_path / "runs/places.previous/run.json").read_bytes() == first


@pytest.mark.slow
def test_a_server_follows_the_run_and_its_export_and_no_request_fails(night, tmp_path):
    table = 'export = "float32"\nrecipe = "paper"\nlearning_rate = 3e-3\nbatch_size = 8\nepochs = '
    night.table(table + "1")
    night()
    settings = ServeSettings(night.run, backend="onnx", store_seconds=0.05)
    server = Server(serve.open_service(settings), settings)
    statuses = []

    def client():
        while not is_done.wait(0.05):
            statuses.append(ask(port, {"texts": ["去 n101x"]})[0])

    with serve.listen("127.0.0.1", 0) as listener:
        port, is_done = listener.getsockname()[1], threading.Event()
        threads = [threading.Thread(target=server.run, args=([listener],)), threading.Thread(target=client)]
        for thread in threads:
            thread.start()
        try:
            first = health(port)
            night.rows("train", NAMES[:60])
            night.table(table + "12")
            assert night()[2] == NEW
            wait_until(lambda: health(port)["model"] != first["model"])
            second = health(port)["model"]
            assert f'model="{second}"' in ask(port, path="/metrics")[1]

            (tmp_path / "runs/places.previous/exports/model.onnx").write_bytes(b"cut")
            os.replace(tmp_path / "runs/places.previous", night.run)
            wait_until(lambda: "damaged" in (health(port)["store_warning"] or ""))
            assert (health(port)["model"], health(port)["status"]) == (second, "ok")
        finally:
            is_done.set()
            threads[1].join()
            server.should_exit = True
            threads[0].join()
    assert set(statuses) == {200}
