"""Helpers for the pipeline's tests."""

import time

import numpy as np
import pyarrow as pa

from pipeline.storage import store_folder
from pipeline.tokenizer.load import load_tokenizer
from tests.support import read_json

ALBERT, ROBERTA, XLM_R = "albert/albert-base-v2", "FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"


def reference(name):
    tokenizer = load_tokenizer(str(name))
    tokenizer.encode_special_tokens = True
    return tokenizer


GRAPH = [("李白", "朝代", "唐"), ("李白", "字", "太白"), ("杜甫", "字", "子美")]


def opened(folder):
    return store_folder.open_store(str(folder), store_folder.read_info(str(folder)))


def stored(folder, names=None):
    """The triples of some names in order, or all of them sorted."""
    store = opened(folder)
    facts = store.facts(np.arange(store.info.names) if names is None else store.numbers(pa.array(names)))
    found = list(zip(*(part.to_pylist() for part in facts.triples(np.flatnonzero(facts.is_fact()))), strict=True))
    return found if names else sorted(found)


def dropped(folder):
    return read_json(folder / "store.json")["dropped"]


def wait_for_receipts(job, out, count=3):
    deadline = time.monotonic() + 120
    while len(list(out.glob(".cagbert-work/receipts/*.json"))) < count:
        assert job.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.01)
