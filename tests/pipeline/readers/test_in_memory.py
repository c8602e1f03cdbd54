import numpy as np
import pandas as pd
import pytest

from pipeline.readers import in_memory

TEXTS = ["去泰山", "去北京", "读李白"]


@pytest.fixture
def labels_of(read, tmp_path):
    def labels(**columns):
        table = in_memory.as_table(pd.DataFrame({"text": TEXTS, **columns}))
        with open(in_memory.save_table(table, str(tmp_path), "frame"), "rb") as file:
            return [row["label"] for row in read(file.read())[1]]

    return labels


ODD_COLUMNS = [
    ([np.int64(1), 1, "a"], ["1", "1", "a"]),
    ([np.True_, True, "a"], ["true", "true", "a"]),
    ([np.float32("nan"), np.float32(1), "a"], [None, "1.0", "a"]),
    ([1, "a", pd.NA], ["1", "a", None]),
    ([pd.NaT, 2**70, "a"], [None, str(2**70), "a"]),
    ([{"甲": np.int8(1), 2: 0}, {2: 1}, None], ["甲", "2", None]),
    ([{}, {}, {}], [[], [], []]),
    ([np.array(["甲", "乙"]), {"乙"}, ("甲", 1)], [["甲", "乙"], ["乙"], ["甲", "1"]]),
    (pd.cut([1, 5, 20], [0, 2, 9]), ["(0, 2]", "(2, 9]", None]),
    (pd.period_range("2024-01", periods=3, freq="M"), ["2024-01", "2024-02", "2024-03"]),
]


@pytest.mark.parametrize(("values", "expected"), ODD_COLUMNS)
def test_any_column_is_a_label_as_it_prints_or_is_skipped(labels_of, values, expected):
    column = pd.Series(values, dtype=object if isinstance(values, list) else None)
    assert labels_of(label=column) == expected
    assert labels_of(label=list("甲乙甲"), other=column) == list("甲乙甲")


def test_intervals_are_classes_even_where_they_share_their_ends(read):
    bands = pd.cut(np.arange(12), [-1, 2, 5, 8, 11])
    content = pd.DataFrame(
        {"text": TEXTS * 4, "label": bands.astype(str), "band": bands.astype("interval")}
    ).to_parquet()
    assert read(content)[0].layout.task == "single"


@pytest.mark.parametrize("name", ["text", "note"])
@pytest.mark.parametrize("texts", [[""], [None], [" ", ""]])
def test_a_frame_of_empty_texts_has_a_row_for_each(name, texts):
    found = in_memory.texts_in(in_memory.as_table(pd.DataFrame({name: texts})), "single", 1, None)
    assert found == [(text or "",) for text in texts]
