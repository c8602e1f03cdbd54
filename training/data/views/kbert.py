"""K-BERT's sentence tree, with the branches after the text: attention doesn't care where a token stands.

`branch` numbers a token's branch, with 0 for text. `anchors` has the start and end of the mention that it hangs from.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from kg.support.ragged import Array, ranges
from training.data.splits import SplitRows
from training.data.views.append import Append
from training.data.views.base import ModelInput, Row, unpack


class KBert(Append):
    is_tree = True

    def inputs(self, batch: pa.RecordBatch, other: Array, rows: SplitRows, max_length: int) -> list[ModelInput]:
        return [_branched(row) for row in unpack(batch)]

    def narrow(self, visible: Any, inputs: dict[str, Any]) -> Any:
        branch, anchors = inputs["branch"], inputs["anchors"]
        slots = branch.new_ones(branch.shape[1]).cumsum(0) - 1
        anchored = (anchors[:, :, :1] <= slots) & (slots < anchors[:, :, 1:])
        return visible & ((branch[:, :, None] == branch[:, None, :]) | anchored | anchored.transpose(1, 2))


def _branched(row: Row) -> ModelInput:
    mention_start, mention_end, predicate_start, _, object_end = row.facts.T
    sizes, text = object_end - predicate_start, np.arange(row.text_length)
    branch = np.repeat(np.arange(len(sizes) + 1), [row.text_length, *sizes])
    anchors = np.concatenate([[[0, 0]], row.facts[:, :2]])[branch]
    ids = row.ids[np.concatenate([text, ranges(predicate_start, sizes)])]
    types = row.types[np.concatenate([text, np.repeat(mention_start, sizes)])]
    positions = np.concatenate([text, ranges(mention_end, sizes)])
    return ModelInput(ids, types, positions, row.text_length, {"branch": branch}, {"anchors": anchors})
