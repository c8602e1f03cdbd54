import pytest

from pipeline.readers.datasets.files import inspect_dataset
from pipeline.settings import ReadSettings
from tests import fuzz
from tests.support import write


@pytest.fixture
def read(tmp_path):
    """`read(content)` is a dataset's file, its rows, and those that were rejected."""

    def read(content, size=1 << 20, name="train.txt", task=None, **settings):
        file = inspect_dataset([str(write(tmp_path / name, content))], ReadSettings(**settings), task)[0]
        return (file, *fuzz.read_dataset(file, size))

    return read
