"""The step that searches an index for some texts or a file's, and its command."""

import contextlib
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import IO, Any

import pyarrow as pa

from kg.errors import InputError
from pipeline.readers import paths
from pipeline.readers.datasets.files import DatasetFile, inspect_dataset
from pipeline.settings import ReadSettings
from pipeline.storage import folders, fs
from pipeline.support import cli, console
from training.inference import writers
from training.inference.loaded import CONFIDENCE
from training.results import Predictions
from training.retrieval.loaded import Hit, LoadedIndex
from training.settings import SearchSettings

_QUERIES_AT_ONCE = 64

_Searched = tuple[str, list[Hit]]


@cli.command
def main(argv: list[str]) -> None:
    example = '--index out/faq --text "My card has not come"'
    result = run(cli.SettingsParser("search", SearchSettings, example).settings(argv))
    if result.path:
        print(result.summary, file=sys.stderr if folders.is_stdout(result.path) else sys.stdout)


def run(settings: SearchSettings) -> Predictions:
    output = settings.output
    files = []
    if settings.input:
        sources = paths.expand_folders(settings.input, "--input")
        files = inspect_dataset(sources, settings.part(ReadSettings), "single", labelled=False)
    if output:
        writers.check_output(output, [settings.index, *(file.table.path for file in files)])
    index = LoadedIndex(settings.index, settings.device)
    index.check(settings.top_k, settings.min_confidence)

    texts = chain(*settings.text, *map(_queries_in, files))
    counts = Counter[str]()

    def searched() -> Iterator[_Searched]:
        with console.progress("Searching", 0, "query") as bar:
            while batch := list(islice(texts, _QUERIES_AT_ONCE)):
                found = index.search(batch, settings.top_k, settings.min_confidence)
                counts.update(queries=len(batch), without_hit=found.count([]))
                yield from zip(batch, found, strict=True)
                bar.update(len(batch))

    destination = folders.create_output_file(output) if output else contextlib.nullcontext(sys.stdout.buffer)
    with destination as file:
        _write(file, writers.ending_of(output), searched(), index.entries.column_names)
    if counts["without_hit"]:
        console.note(f"Nothing fits {counts['without_hit']:,} of the {counts['queries']:,} queries.")
    summary = console.printable(f"The hits of {counts['queries']:,} queries in {output}")
    return Predictions(output, summary, counts["queries"], [output] if output else [])


def _queries_in(file: DatasetFile) -> Iterator[str]:
    for columns, _, rejected in file.rows(to_predict=True):
        if rejected:
            raise InputError(f"{file.table.path}, {rejected[0].describe()}\nMend the row, or see --columns.")
        yield from columns["text_a"].to_pylist()


def _write(file: IO[bytes], ending: str, searched: Iterable[_Searched], columns: list[str]) -> None:
    """A line of JSON for each query; or in a table, a row for each hit, and one for each query that has none."""
    if ending not in writers.TABLES:
        file.writelines(fs.json_line({"query": query, "hits": hits}) for query, hits in searched)
        return
    types = {"query": pa.string(), "rank": pa.int32(), "id": pa.string(), "score": pa.float64()}
    schema = pa.schema(types | {CONFIDENCE: pa.float64()} | dict.fromkeys(columns, pa.string()))
    rows = _rows_of(searched)
    if ending == ".parquet":
        writers.write_parquet(file, rows, schema)
    else:
        cells = ([row.get(name) for name in schema.names] for row in rows)
        writers.write_spreadsheet(file, ending, chain([schema.names], cells))


def _rows_of(searched: Iterable[_Searched]) -> Iterator[dict[str, Any]]:
    for query, hits in searched:
        if not hits:
            yield {"query": query}
        for rank, hit in enumerate(hits, 1):
            yield {"query": query, "rank": rank, **hit}


if __name__ == "__main__":
    sys.exit(main())
