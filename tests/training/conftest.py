import shutil

import pytest
import torch
import transformers

from pipeline import inject
from tests.support import EXAMPLE, call, succeed
from training import train


@pytest.fixture(scope="session")
def encoders(tmp_path_factory, vocabulary):
    """Folders of tiny random encoders. ALBERT's has only vocab.txt, as Chinese checkpoints do."""
    size = len((vocabulary / "vocab.txt").read_text("utf-8").splitlines())
    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    shape |= {"vocab_size": size, "max_position_embeddings": 256, "initializer_range": 0.1}
    folders = {}
    for name, config in {
        "bert": transformers.BertConfig(**shape),
        "albert": transformers.AlbertConfig(**shape, embedding_size=16),
    }.items():
        torch.manual_seed(0)
        folders[name] = tmp_path_factory.mktemp(name)
        transformers.AutoModel.from_config(config).save_pretrained(folders[name])
        shutil.copy(vocabulary / "vocab.txt", folders[name])
    return folders


@pytest.fixture(scope="session")
def example_shards(tmp_path_factory, example_store, encoders):
    folder = tmp_path_factory.mktemp("shards")
    succeed(
        inject.main, "--store", example_store, "--input", EXAMPLE, "--tokenizer", encoders["bert"], "--output", folder
    )
    return folder


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def fit(example_shards, encoders, run):
    """`fit(*flags)` trains the tiny BERT on the example for an epoch, into `run`, unless the flags say otherwise."""
    usual = ["--shards", example_shards, "--output", run, "--model", encoders["bert"], "--device", "cpu"]
    return lambda *flags: call(train.main, *usual, "--epochs", 1, "--batch-size", 16, "--learning-rate", 3e-3, *flags)
