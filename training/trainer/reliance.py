"""The kinds that a run can't do without. A store that has lost one would give poor answers, with no sign of why."""

import pyarrow as pa

from training.graph_model.matches import longest_in
from training.trainer.baseline import Baseline

_LEAST_SHARE, _LEAST_NAMES, _MOST_ROWS = 0.05, 3, 2_000


def common_kinds(baseline: Baseline) -> list[str]:
    """Those of a good share of the train rows' names. One that few names have is a fact, and may change."""
    if not baseline.has_labels:
        return []
    rows: pa.RecordBatch = baseline.train[:: 1 + len(baseline.train) // _MOST_ROWS]
    matches = longest_in(rows, baseline.source)
    texts = [rows[name].to_pylist() for name in ("text_a", "text_b")]
    names: dict[str, set[str]] = {}
    for row, field, start, end, kinds in zip(*(part.tolist() for part in (*matches[:4], matches.kinds)), strict=True):
        for kind in kinds:
            names.setdefault(kind, set()).add(texts[field][row][start:end])
    return [
        kind
        for kind, count in matches.commonest_kinds()
        if count >= _LEAST_SHARE * len(matches.row) and len(names[kind]) >= _LEAST_NAMES
    ]
