import gzip
import json
import random
import shutil
from collections import defaultdict

import pytest

from kg.errors import InputError
from pipeline import load_kg
from tests.pipeline.support import GRAPH, dropped, opened, stored
from tests.support import EXAMPLE, call, read_json, refused, snapshot, succeed, write


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_a_partitioned_store_equals_a_dict_in_file_order(tmp_path, small_units, workers):
    chooser = random.Random(0)
    graph = [
        (
            f"名{chooser.randrange(150)}{chooser.choice(['', '（甲）'])}",
            f"p{chooser.randrange(3)}",
            chooser.choice("abc"),
        )
        for _ in range(900)
    ]
    first = write(tmp_path / "a.spo", graph[:500])
    second = write(tmp_path / "b.gz", gzip.compress(write(tmp_path / "b", graph[500:]).read_bytes()))
    succeed(load_kg.main, "--kg", first, "--kg", second, "--store", tmp_path / "s", "--direct_num_workers", workers)
    by_name = defaultdict(list)
    for triple in dict.fromkeys(graph):
        by_name[triple[0].removesuffix("（甲）")].append(triple)
    assert stored(tmp_path / "s", list(by_name)) == [triple for some in by_name.values() for triple in some]
    info = read_json(tmp_path / "s/store.json")
    assert (info["triples"], info["entities"]) == (len(set(graph)), len({subject for subject, *_ in graph}))
    assert info["dropped"] == {"duplicate": len(graph) - len(set(graph))}


def test_cells_are_cleaned(store_of):
    store = store_of(
        '\ufeff 李白 \t 出生地\t<a href="x">碎叶</a>\0城&amp;&#x5510;\r\n'
        '"引号\t类型\tvector<int>&copy=1\n杜甫\t字\t"子美\n'
    )
    assert stored(store) == [
        ('"引号', "类型", "vector<int>&copy=1"),
        ("李白", "出生地", "碎叶城&唐"),
        ("杜甫", "字", '"子美'),
    ]


def test_accents_are_joined_to_their_letters(store_of):
    assert stored(store_of([("cafe\u0301", "is", "a place")])) == [("caf\u00e9", "is", "a place")]


def test_drops_are_counted_by_reason(store_of):
    kept = [("李白", "朝代", "唐"), ("李白", "简介", "长" * 200), ("C++", "类别", "语言")]
    bad = [
        ("坏的一行",),
        ("长" * 200, "p", "o"),
        ("", "p", "o"),
        ("唐", "p", "o"),
        ("1997", "p", "o"),
        ("李白", "p", "<a></a>"),
    ]
    store = store_of([*bad, *kept])
    assert stored(store) == sorted(kept)
    reasons = ["malformed", "long_subject", "empty_subject", "short_subject", "subject_without_letter", "empty_object"]
    assert dropped(store) == dict.fromkeys(reasons, 1)
    store = store_of(kept, "--kg-filter", "paper")
    assert (stored(store), dropped(store)) == ([kept[1]], {"short_object": 1, "special_characters": 1})


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        ("", "empty"),
        ([*[("坏的一行",)] * 9, *GRAPH[:1] * 10, *[("a", "b", "c", "d")] * 9], "not triples"),
        ([("Lund", "lies in", "Sweden", "atlas")] * 3, "--kg-columns"),
        ([("唐", "类别", "朝代")], "short subject: 1"),
    ],
)
def test_an_unusable_graph_leaves_the_earlier_store(tmp_path, store_of, content, phrase):
    store = store_of(GRAPH)
    before = snapshot(store)
    refused(call(load_kg.main, "--kg", write(tmp_path / "bad.spo", content), "--store", store), "bad.spo", phrase)
    assert snapshot(store) == before


def test_the_store_is_reused_by_content_and_replaced_when_stale(tmp_path):
    graph, store = write(tmp_path / "g.spo", GRAPH), tmp_path / "s"
    succeed(load_kg.main, "--kg", graph, "--store", store)
    before = snapshot(store)
    assert "reused" in succeed(load_kg.main, "--kg", shutil.copy(graph, tmp_path / "copy"), "--store", store).out
    assert snapshot(store) == before
    succeed(load_kg.main, "--kg", write(graph, GRAPH[:1]), "--store", store)
    assert (stored(store), len(snapshot(store))) == (GRAPH[:1], len(before))


@pytest.mark.parametrize("name", ["facts.mdb", "trie.npy", "names.npy", "store.json"])
@pytest.mark.parametrize("damage", [lambda data: data[:-4096], lambda data: data[:-2] + b"\xff" + data[-1:]])
def test_a_damaged_store_is_named_and_can_be_rebuilt(tmp_path, example_store, job, name, damage):
    store = shutil.copytree(example_store, tmp_path / "store")
    path = next(store.rglob(name))
    path.write_bytes(damage(path.read_bytes()))
    refused(job.attempt("--input", EXAMPLE, "--store", store), name, "Rebuild it")
    assert "Rebuilding" in succeed(load_kg.main, "--kg", EXAMPLE / "graph.spo", "--store", store).err
    assert stored(store) == stored(example_store)


def test_a_worker_never_maps_a_short_file(tmp_path, example_store):
    path = next(shutil.copytree(example_store, tmp_path / "store").rglob("facts.mdb"))
    path.write_bytes(path.read_bytes()[:-4096])
    with pytest.raises(InputError, match="recorded"):
        opened(tmp_path / "store")


def test_a_foreign_folder_and_a_newer_store_are_left_alone(tmp_path, store_of):
    graph = write(tmp_path / "notes/g.spo", GRAPH)
    refused(call(load_kg.main, "--kg", graph, "--store", graph.parent), "holds the input")
    refused(call(load_kg.main, "--kg", graph, "--store", write(tmp_path / "mine/notes", "x").parent), "didn't write")
    store = store_of(GRAPH[:1])
    write(store / "store.json", json.dumps({"format_version": 99}))
    refused(call(load_kg.main, "--kg", graph, "--store", store), "Upgrade")
