"""The CAGBERT paper's count of injection's operations, on the shards' own token counts."""

from typing import Any

import numpy as np
import pyarrow.compute as pc

from pipeline.shards.manifest import Manifest
from training.rows import tables

NOTE = (
    "The paper's formula, not a measurement: our kbert view never stores a matrix. N is a row's text tokens, M its "
    "facts' tokens, and P is read as one soft position a token."
)


def count_operations(shards: str, manifest: Manifest) -> dict[str, Any]:
    """Summed over every row of every split."""
    squares = 0
    for split in manifest.splits:
        for table in tables(shards, manifest, split, ["token_type_ids"], unlabelled=True):
            squares += int(np.square(pc.list_value_length(table["token_type_ids"]).to_numpy(), dtype=np.int64).sum())
    text, tokens = manifest.total("text_tokens"), manifest.total("tokens")
    return {"N": text, "M": tokens - text, "cagbert": tokens, "kbert": squares + tokens, "note": NOTE}
