"""What a worker does to predict a corpus: read a chunk, predict it, and write its part."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from pipeline.readers.chunks import Chunk
from pipeline.readers.datasets.rows import Layout, read_rows
from pipeline.storage import fs
from pipeline.worker import Receipt
from training.corpus import models
from training.corpus.manifest import part_path
from training.prediction import files, writers


@dataclass(frozen=True)
class PredictUnit:
    """`strings` are the columns before the texts. A row with no id gets its file's `short_name` and its line."""

    name: str
    folder: str
    chunk: Chunk
    layout: Layout
    short_name: str
    strings: tuple[str, ...]
    wishes: files.Wishes
    model: models.ModelSpec

    @property
    def size(self) -> int:
        return self.chunk.size

    @property
    def path(self) -> str:
        return fs.join(self.folder, part_path(self.name))

    def run(self) -> Receipt:
        run, counts = models.loaded(self.model), Counter[str]()
        answered = files.answer(run, read_rows(self.chunk.records(), self.layout, to_predict=True), self.wishes)
        texts = writers.text_names(run.info)

        def answers() -> Iterator[files.Answered]:
            for line, answer in answered:
                if not answer.prediction.get("id", "").strip():
                    answer.prediction["id"] = f"{self.short_name}:{line}"
                yield answer

        rows: Iterator[dict[str, Any]] = (writers.row_of(each, texts) for each in files.counted(answers(), counts))
        columns = writers.schema([*self.strings, *texts], run.info, bool(self.wishes.min_confidence))
        writers.write_parquet(part := pa.BufferOutputStream(), rows, columns)
        return {"name": self.name, "sha256": fs.write(self.path, part.getvalue()), "counts": dict(counts)}
