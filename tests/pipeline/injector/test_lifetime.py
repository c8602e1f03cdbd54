import gc
from pathlib import Path

import pytest

from pipeline.api import Injector


def held_files(folder):
    """The process's maps and descriptors of files in `folder`."""
    descriptors = [str(path.resolve()) for path in Path("/proc/self/fd").iterdir()]
    return [line for line in Path("/proc/self/maps").read_text().splitlines() + descriptors if str(folder) in line]


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux's /proc")
@pytest.mark.parametrize("settings", [{}, {"marks": True}, {"select": "first", "block_names": ["李白"]}])
def test_a_dropped_injector_closes_its_store_without_a_garbage_collection(store_of, vocabulary, settings):
    store = store_of([("李白", "别名", "诗仙"), *(("李白", "作品", f"诗{n}") for n in range(2000))])
    texts = ["李白是诗仙", "two strokes"]
    Injector(store, vocabulary, **settings).inject(texts)  # Loading a kernel leaves cycles of numba's behind.
    gc.collect()
    gc.disable()
    try:
        injector = Injector(store, vocabulary, **settings)
        injector.inject(texts)
        assert held_files(store)
        del injector
        assert held_files(store) == []
    finally:
        gc.enable()
