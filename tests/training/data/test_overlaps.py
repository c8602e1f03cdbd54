import numpy as np

from training.data.windows import SpanIndex


def test_the_overlapping_spans_equal_a_search():
    random = np.random.default_rng(0)
    for count in range(60):
        starts = random.integers(0, 40, count, np.int32)
        ends = starts + random.choice([0, 1, 3, 30], count).astype(np.int32)
        index = SpanIndex(starts, ends)
        for low, high in np.sort(random.integers(0, 80, (10, 2))).tolist():
            assert index.overlapping(low, high).tolist() == np.flatnonzero((starts < high) & (ends > low)).tolist()
