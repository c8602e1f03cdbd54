import gc
import itertools
import os
import shutil
import string

import filelock
import pytest

from kg.errors import InputError
from pipeline import inject, load_kg
from pipeline.api import Injector
from pipeline.tokenizer.load import load_tokenizer
from tests.support import BERT, EXAMPLE, ROOT, Command, succeed, write


def pytest_configure(config):
    """Workers inherit this. With a thread for every core in each, they would spend their time waiting on each other."""
    if config.getoption("numprocesses"):
        os.environ["OMP_NUM_THREADS"] = "1"


def pytest_collection_finish():
    """Else the garbage collector searches all that the imports made, again and again."""
    gc.set_threshold(50_000)
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Stores go to a temporary cache folder. Models stay in the user's, so that they are downloaded once."""
    usual = os.environ.get("XDG_CACHE_HOME", os.path.expanduser("~/.cache"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", f"{usual}/huggingface"))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("PYTHONPATH", str(ROOT))
        yield


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """`made_once(name, make)` is a folder that `make(folder)` has filled, once for all of pytest's workers."""
    base = tmp_path_factory.getbasetemp()
    root = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "made-once"

    def made_once(name, make):
        folder, done = root / name, root / f"{name}.done"
        with filelock.FileLock(root / f"{name}.lock"):
            if not done.exists():
                make(folder)
                done.touch()
        return folder

    return made_once


@pytest.fixture(scope="session")
def vocabulary(made_once):
    """A folder with a vocab.txt. It is fixed, since its size and order decide the tiny encoders' random weights."""
    common = b"".join(bytes([row, cell]) for row in range(0xB0, 0xD8) for cell in range(0xA1, 0xFF))
    han = common.decode("gb2312", "replace")[:3755]  # GB2312's first level.
    letters = string.ascii_lowercase + string.digits
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{letter}" for letter in letters)]
    tokens += [*string.punctuation, *"，。？！、（）·", "aspirin", "is", "drug", "helps", *han]
    return made_once("vocabulary", lambda folder: write(folder / "vocab.txt", "\n".join(tokens) + "\n"))


@pytest.fixture(scope="session")
def encoders(made_once, vocabulary):
    """Folders of tiny random encoders. ALBERT's has only vocab.txt, as Chinese checkpoints do."""
    import torch
    import transformers

    size = len((vocabulary / "vocab.txt").read_text("utf-8").splitlines())
    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    shape |= {"vocab_size": size, "max_position_embeddings": 256, "initializer_range": 0.1}
    configs = {
        "bert": transformers.BertConfig(**shape),
        "albert": transformers.AlbertConfig(**shape, embedding_size=16),
    }

    def save(folder):
        torch.manual_seed(0)
        transformers.AutoModel.from_config(configs[folder.name]).save_pretrained(folder)
        shutil.copy(vocabulary / "vocab.txt", folder)

    return {name: made_once(name, save) for name in configs}


@pytest.fixture(scope="session")
def hub():
    """`hub(name)` skips the test where that model's tokenizer can't be downloaded."""

    def available(name=BERT):
        try:
            load_tokenizer(name)
        except InputError:
            pytest.skip(f"{name} can't be downloaded here")
        return name

    return available


@pytest.fixture(scope="session")
def example_store(made_once):
    return made_once(
        "example-store", lambda folder: succeed(load_kg.main, "--kg", EXAMPLE / "graph.spo", "--store", folder)
    )


@pytest.fixture(scope="session")
def example_shards(made_once, example_store, encoders):
    flags = ["--store", example_store, "--input", EXAMPLE, "--tokenizer", encoders["bert"]]
    return made_once("example-shards", lambda folder: succeed(inject.main, *flags, "--output", folder))


@pytest.fixture
def store_of(tmp_path):
    """`store_of(triples, *flags)` builds a store."""
    numbers = itertools.count()

    def build(triples, *flags):
        folder = tmp_path / f"store-{next(numbers)}"
        succeed(load_kg.main, "--kg", write(folder.with_suffix(".spo"), triples), "--store", folder, *flags)
        return folder

    return build


@pytest.fixture
def injected(store_of, vocabulary):
    """`injected(triples, text, **settings)` is that text's row."""
    return lambda triples, text, **settings: Injector(store_of(triples), vocabulary, **settings).inject([text])[0]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def job_flags(example_store, vocabulary, out):
    return ["--store", example_store, "--tokenizer", vocabulary, "--output", out]


@pytest.fixture
def job(job_flags):
    """`job(*flags)` runs pipeline.inject with the example's store, into `out`."""
    return Command(inject.main, lambda: job_flags)


@pytest.fixture
def small_units(monkeypatch):
    monkeypatch.setattr("pipeline.jobs.dataset.build.CHUNK_BYTES", 4096)
    monkeypatch.setattr("pipeline.jobs.graph.CHUNK_BYTES", 1024)
    monkeypatch.setattr("pipeline.jobs.graph.PARTITION_BYTES", 1024)
