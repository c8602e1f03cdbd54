"""What a label of `[]` means in doccano and brat, which write it for no entity, and for a text not yet read."""

from collections.abc import Iterator

from kg.errors import InputError
from pipeline.readers.datasets.rows import Layout, read_rows
from pipeline.readers.tables import Table

_PIECE_BYTES = 1 << 20


def meaning(table: Table, layout: Layout) -> str:
    """As --empty-lists has it. Where only the last rows are empty, the annotator has not got so far."""
    are_empty = list(_are_empty(table, layout))
    annotated = len(are_empty) - next((at for at, is_empty in enumerate(are_empty[::-1]) if not is_empty), 0)
    if not any(are_empty):
        return "keep"
    if not any(are_empty[:annotated]):
        return "unlabelled"
    raise InputError(
        f"{sum(are_empty):,} of the {len(are_empty):,} rows of {table.path} have no annotation, and the file doesn't "
        "say whether anyone has read them.\nIf they were read and have nothing to mark, add --empty-lists keep. "
        "If some were not, add --empty-lists unlabelled."
    )


def _are_empty(table: Table, layout: Layout) -> Iterator[bool]:
    for piece in table.pieces(_PIECE_BYTES):
        rows = read_rows(piece.syntax.parse(piece.data, table.path, piece.first_line), layout)
        yield from (label == [] for label in rows.columns["label"].drop_null().to_pylist())
