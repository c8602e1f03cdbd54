"""Limits on input, far above real use, that keep a stray file from exhausting memory."""

from kg.errors import InputError

RECORD_BYTES = 4 << 20
NESTING = 64
LABELS = 20_000
COLUMNS = 16_384
WORKBOOK_BYTES = 1 << 30  # Unpacked.


def record_too_long(source: str, line: int) -> InputError:
    return InputError(
        f"{source}, line {line}: the row is longer than the limit of {RECORD_BYTES >> 20} MB.\n"
        "Check that this is the right file and that its line ends are intact, or shorten the row."
    )


def too_many_labels(source: str) -> InputError:
    return InputError(
        f"{source} has more than {LABELS:,} distinct labels, which is the limit.\n"
        "Is the right column the label? Name the columns with --columns. For scores, set --task to regression."
    )
