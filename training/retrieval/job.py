"""Bringing an index up to date. The sentence model reads only the texts that the earlier index has no vector for."""

import contextlib
import io
import re
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from kg.errors import InputError
from kg.ragged import Array
from kg.text import decode, hash_slices
from kg.versioned_json import NewerFormatError
from pipeline.bm25 import Bm25
from pipeline.jobs.runner import Build, run_stage
from pipeline.readers import paths
from pipeline.settings import DEFAULT_TOKENIZER, ReadSettings, RunnerSettings
from pipeline.storage import folders, fs, store_folder
from pipeline.support.process import usable_cores
from pipeline.tokenizer.language import FOR_ENGLISH, tokenizer_for
from pipeline.tokenizer.load import canonical_name
from pipeline.worker import process_name
from training.inference.loaded import identity_of
from training.retrieval import folder, tuning, vectors
from training.retrieval.fields import ANSWERS, LABELLED, POOL, QUESTIONS, STAND_IN, Field
from training.retrieval.folder import IndexInfo
from training.retrieval.loaded import Finder
from training.retrieval.names import TextReader
from training.retrieval.pool import Pool, Query, read_pool, read_queries
from training.retrieval.vectors import EmbedUnit, SentenceModel
from training.retrieval.weights import default_weights
from training.settings import ENGLISH_SENTENCES, MULTILINGUAL_SENTENCES, NO_MODEL, IndexSettings

# Raise this when the same pool would give another index, so that earlier ones count as stale.
RULES_VERSION = 1
TEXTS_PER_UNIT = 512
_BYTES_PER_WORKER = 1 << 20
_TEXTS_SAMPLED = 500
_OPENING = re.compile(r"(?:\W*+(?:[\u3040-\u9fff]|[^\W\u3040-\u9fff]++)){1,32}")  # So many words or Han characters.

# By the pool's language, as its tokenizer tells it: what words count beside vectors. Small models know English best.
_WEIGHT_OF_WORDS = {FOR_ENGLISH: 0.3, DEFAULT_TOKENIZER: 3.0}
_WEIGHT_OF_ANSWERS = 0.3  # Beside questions. Where most entries have no question, the two count alike.
_REASON_BY_INPUT = {
    "rules": "this release indexes differently",
    "input": "the pool changed",
    "train": "the train queries changed",
    "dev": "the dev queries changed",
    "reading": "the flags for reading changed",
    "model": "--model changed",
    "store": "the graph changed",
    "run": "the run changed",
}


class IndexBuild(Build[IndexInfo]):
    """`reasons` say why the index was stale, and `embedded` counts the texts that the model read."""

    is_costly = True

    def __init__(self, settings: IndexSettings, runner: RunnerSettings) -> None:
        super().__init__(settings.output, runner)
        self.reasons: list[str] = []
        self.embedded = 0
        self._settings = settings
        self._paths = {
            name: paths.expand_folders(getattr(settings, name), f"--{name}") if getattr(settings, name) else []
            for name in ("input", "train", "dev")
        }
        others = [path for path in (settings.store, settings.run) if path]
        folders.check_unread(self.folder, "--output", [*others, *(path for of in self._paths.values() for path in of)])
        folder.check_owned(self.folder)

    def inspect(self) -> IndexInfo | None:
        self._request = self._asked_for()
        self._earlier = None
        try:
            self._earlier = folder.read_info(self.folder)
        except NewerFormatError:
            raise
        except InputError:
            self.reasons = ["there is no finished index"]
            return None
        earlier = self._earlier
        self.reasons = [why for name, why in _REASON_BY_INPUT.items() if earlier.request[name] != self._request[name]]
        damaged = folder.damaged_file(self.folder, earlier)
        if damaged:
            self.reasons.append(f"missing or damaged: {damaged}")
            self._earlier = None
        if not self.reasons and earlier.model and not self._model(earlier.model).has_probe(earlier.probe):
            self.reasons.append("the model changed")
        return None if self.reasons else earlier

    def run(self) -> IndexInfo:
        settings = self._settings
        reading = settings.part(ReadSettings)
        pool = read_pool(self._paths["input"], reading)
        for_queries = ReadSettings(encoding=settings.encoding)
        train = read_queries(self._paths["train"], for_queries, pool)
        dev = read_queries(self._paths["dev"], for_queries, pool)
        store = None
        if settings.store:
            store = store_folder.open_store(settings.store, store_folder.read_checked(settings.store))
        if self._asked_for() != self._request:
            raise paths.changed_error("An input")
        choose_reranker = tuning.reranker_chooser(settings.run, settings.device) if settings.run else None

        language = tokenizer_for(pool.questions.texts[:_TEXTS_SAMPLED] + pool.answers.texts[:_TEXTS_SAMPLED])
        model_name = self._model_name(language)
        model = self._model(model_name) if model_name else None
        reader = TextReader(store)
        known = self._earlier_fields(model)
        fields = {}
        for name, texts in _texts_of_fields(pool, train).items():
            fields[name] = self._field(name, texts, reader, model_name, known.pop(name, None))

        has_questions = 2 * len(set(pool.questions.entries)) > len(pool.table)
        answers = _WEIGHT_OF_ANSWERS if has_questions else 1
        default = default_weights(bool(model), _WEIGHT_OF_WORDS.get(language, 1), answers * (ANSWERS in fields))
        finder = Finder(fields, reader, model)
        weights, weights_from = tuning.choose_weights(finder, dev, default)
        with tempfile.TemporaryDirectory(prefix="cagbert-index-") as draft:
            info = IndexInfo(
                request=self._request,
                entries=len(pool.table),
                model=model_name,
                store=fs.absolute(settings.store) if settings.store else None,
                graph=store.info.fingerprint if store else None,
                weights=weights,
                weights_from=weights_from,
                reranker=choose_reranker(finder, dev, weights) if choose_reranker else None,
                files=folder.write_draft(Path(draft), pool.table, fields),
                probe=model.probe if model else [],
            )
            folder.copy_draft(Path(draft), self.folder, info)
        return info

    def commit(self, record: IndexInfo) -> None:
        folder.publish(self.folder, record)

    def tidy(self) -> None:
        folder.tidy(self.folder)

    def _asked_for(self) -> dict[str, Any]:
        """All that decides the index, but for the sentence model's weights."""
        settings = self._settings
        request: dict[str, Any] = {name: paths.digests(of) for name, of in self._paths.items()}
        request |= {"rules": RULES_VERSION, "model": self._model_name(None), "store": None, "run": None}
        request["reading"] = {name: value for name, value in asdict(settings.part(ReadSettings)).items() if value}
        if settings.store:
            request["store"] = [fs.absolute(settings.store), store_folder.read_info(settings.store).fingerprint]
        if settings.run:
            request["run"] = [fs.absolute(settings.run), identity_of(settings.run, "torch")]
        return request

    def _model_name(self, language: str | None) -> str | None:
        """The model that was given, or that suits the language. Until that is known, the default has no name."""
        given = self._settings.model
        if given:
            return None if given == NO_MODEL else canonical_name(given)
        if not language:
            return ""
        return ENGLISH_SENTENCES if language == FOR_ENGLISH else MULTILINGUAL_SENTENCES

    def _model(self, name: str) -> SentenceModel:
        return vectors.shared_model(name, self._settings.device)

    def _earlier_fields(self, model: SentenceModel | None) -> dict[str, Field]:
        """Those of the earlier index, if its vectors are this model's."""
        if model and self._earlier and model.has_probe(self._earlier.probe):
            with contextlib.suppress(InputError):
                return folder.read_data(self.folder, self._earlier)[1]
        return {}

    def _field(self, name: str, texts: pa.Table, reader: TextReader, model: str | None, earlier: Field | None) -> Field:
        respelt = []

        def terms() -> Iterator[list[str]]:
            for reading in reader.read(texts["text"].to_pylist()):
                respelt.append(reading.text)
                yield reading.terms

        words = Bm25.of(terms())
        keys = hash_slices(*decode(pa.array(respelt, pa.string())))
        texts = texts.append_column("key", pa.array(keys))
        if not model:
            return Field(texts, words, None)

        known_keys = earlier.texts["key"].to_numpy() if earlier else np.empty(0, np.int64)
        distinct, first_places = np.unique(keys, return_index=True)
        new = np.sort(first_places[~np.isin(distinct, known_keys)])
        parts = [earlier.vectors] if earlier and earlier.vectors is not None else []
        parts += self._embed(name, [respelt[place] for place in new.tolist()], model)
        all_keys = np.append(known_keys, keys[new])
        order = np.argsort(all_keys)
        return Field(texts, words, np.concatenate(parts)[order[np.searchsorted(all_keys, keys, sorter=order)]])

    def _embed(self, field: str, texts: list[str], model_name: str) -> list[Array]:
        model = self._model(model_name)
        probe = tuple(model.probe)
        size = sum(len(text.encode()) for text in texts)
        runner = self.runner
        threads = 1
        if runner.is_local:
            workers = runner.workers_for(size, _BYTES_PER_WORKER)
            if model.device.type != "cpu":
                workers = runner.direct_num_workers or 1
            runner = replace(runner, direct_num_workers=workers)
            threads = max(usable_cores() // workers, 1)
        units = []
        for start in range(0, len(texts), TEXTS_PER_UNIT):
            chunk = texts[start : start + TEXTS_PER_UNIT]
            name = fs.fingerprint(field, probe, chunk)[:16]
            source = fs.join(self.work, "texts", name)
            data = fs.json_line(chunk)
            fs.write(source, data)
            device = self._settings.device
            units.append(
                EmbedUnit(name, source, len(data), field == ANSWERS, model_name, device, probe, process_name(), threads)
            )
        run_stage(f"Reading the {field}", units, self.work, runner, _BYTES_PER_WORKER)
        self.embedded += len(texts)
        return [np.load(io.BytesIO(fs.read(unit.path)), allow_pickle=False) for unit in units]


def _texts_of_fields(pool: Pool, train: list[Query]) -> dict[str, pa.Table]:
    """The questions, and the answers if there are any.

    An answer often begins by saying what was asked, so its opening stands in for a question that an entry lacks.
    """
    questions = dict.fromkeys(zip(pool.questions.entries, pool.questions.texts, strict=True), POOL)
    answers = dict.fromkeys(zip(pool.answers.entries, pool.answers.texts, strict=True), POOL)
    with_question = set(pool.questions.entries)
    with_answer = set(pool.answers.entries)
    for entry, text in list(answers):
        if entry not in with_question:
            opening = _OPENING.match(text)
            questions[entry, opening[0] if opening else text] = STAND_IN
    for entry, text in list(questions):
        if with_answer and entry not in with_answer:
            answers[entry, text] = STAND_IN
    for query in train:
        for entry in query.right:
            questions.setdefault((entry, query.text), LABELLED)

    tables = {}
    for name, origins in ((QUESTIONS, questions), (ANSWERS, answers)):
        if origins:
            columns = {"entry": [entry for entry, _ in origins], "text": [text for _, text in origins]}
            tables[name] = pa.table(columns | {"origin": list(origins.values())}).sort_by("entry")
    return tables
