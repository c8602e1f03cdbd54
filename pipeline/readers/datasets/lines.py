"""A text on each line, whatever commas it holds."""

from pipeline.readers.datasets.columns import is_name
from pipeline.readers.datasets.sample import Sample
from pipeline.readers.formats.delimited import Delimited
from pipeline.readers.tables import Table


def fits(sample: Sample) -> bool:
    """Whether a file that is cut at commas has no header and no column of labels, where one text is wanted."""
    syntax, rows = sample.table.syntax, [record.cells for record in sample.table.sample]
    if not (sample.plain_text and isinstance(syntax, Delimited) and syntax.separator in ",;|" and sample.texts == 1):
        return False
    if ".csv" in sample.table.path.lower():
        return False
    if sample.settings.columns:
        return not {",", "="} & set(sample.settings.columns)
    labels = any(2 * len({row[end] for row in rows}) <= len(rows) or rows[-1][end].strip().isdigit() for end in (0, -1))
    return not labels and not any(map(is_name, rows[0]))


def read(sample: Sample) -> Table:
    return sample.table.read_as(Delimited("\n", False))
