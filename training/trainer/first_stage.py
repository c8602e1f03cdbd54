"""The first stage: the encoder learns from unlabelled text what the graph alone makes of it.

It is shown no mark and no fact, so it must learn what such names look like and where they stand. That carries over to
the names that the graph lacks. Some names are swapped for others and some tokens are hidden, so that it can't learn the
texts by heart.
"""

import hashlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from tokenizers import Tokenizer

from kg.errors import InputError
from kg.ragged import Array, offsets_of, positions_within
from pipeline.settings import UNLABELLED
from pipeline.shards import FACT, GRAPH_NAMES, MARK, read_verified
from pipeline.storage import folders, fs
from pipeline.support import console
from pipeline.tokenizer.template import unknown_id
from training.data.examples import Examples
from training.data.splits import Shards, SplitRows, read_sample, rows_with
from training.graph_model.graph_alone import GraphAlone, GraphModel
from training.graph_model.rules import WEIGHT_OF_OTHER_WORDS, Rules
from training.graph_model.shares import LabelShares
from training.model.classifier import Classifier
from training.settings import TrainingSettings
from training.tasks.classification import Task
from training.trainer.recipe import Objective, Schedule, Stage
from training.trainer.resolve import first_stage_schedule

_LEAST_PRECISION = 0.5  # Of a rule that is taught, on the labelled rows.
_LEAST_PROBABILITY = 0.5  # Of a class that is taught.
_SHARE_OF_NAMES_SWAPPED = 0.5
_SHARE_OF_TOKENS_HIDDEN = 0.15
_MOST_COPIES = 3  # Of a text, where there are few. Each has other names swapped and other tokens hidden.
_NEAR_IN_LENGTH = 0.1  # A name is swapped for one within this share of all those of its label, in order of length.

_OFFSETS = pa.struct([("start", pa.int32()), ("end", pa.int32())])
_SPAN = pa.struct([*_OFFSETS, ("type", pa.string())])
Columns = dict[str, pa.Array]


def stage(model: Classifier, graph_alone: GraphAlone) -> Stage | None:
    """The first stage, or None if the graph has nothing to teach. Seeds share it, so --seed plays no part in it."""
    settings = graph_alone.settings
    shards = graph_alone.shards
    teacher = graph_alone.model
    if isinstance(teacher, Rules) and not settings.kind_labels:
        teacher = Rules.fit(teacher.labels, teacher.source, graph_alone.train, _LEAST_PRECISION)
    rows = weakly_labelled_rows(shards, teacher, model.task, settings.unlabelled_tokens, settings.wrong_kinds)
    if rows is None and graph_alone.has_labels:
        return None
    if rows is None:
        raise InputError(
            f"No unlabelled text of {shards.folder} has a name of the kinds in --kind-labels.\n"
            f"See what the graph finds with {console.command('explain')}."
        )

    examples = Examples(SplitRows([rows]), model.view, shards.max_length, training=True)
    schedule = first_stage_schedule(settings, model.encoder.config, examples.text_lengths, graph_alone.has_labels)
    tag_weights = None
    if model.task.is_ner:
        tag_weights = np.append(WEIGHT_OF_OTHER_WORDS, np.ones(len(model.task.output_names) - 1))
    task = model.task.weighted(tag_weights)
    objective = Objective(lambda batch: {"targets": task.targets(batch)}, task.loss_sum)
    key = _cache_key(model, rows, schedule, settings, shards.max_length)
    return Stage(model, examples, objective, schedule, shared=folders.cache_folder() / "first-stages" / key)


def weakly_labelled_rows(
    shards: Shards, teacher: GraphModel, task: Task, tokens: int, wrong: bool
) -> pa.RecordBatch | None:
    """Rows of about so many `tokens`, with no mark and no fact; None if the graph labels nothing in them.

    If `wrong`, as a control, each has the labels of another.
    """
    random = np.random.default_rng(0)
    wanted = rows_with(tokens, shards.manifest.splits[UNLABELLED])
    texts = read_sample(shards.folder, shards.manifest, UNLABELLED, wanted)
    with_copies = min(wanted, _MOST_COPIES * len(texts))
    texts = texts.take(np.arange(with_copies) % len(texts))
    tokenizer = Tokenizer.from_buffer(shards.tokenizer)
    tokenizer.encode_special_tokens = True
    if isinstance(teacher, Rules):
        swapper = _NameSwapper(shards, texts, teacher, random)
        columns = _tagged(texts, teacher, swapper, tokenizer, tokens)
    else:
        assert isinstance(teacher, LabelShares)  # A pair's votes need labels, and then there is no first stage.
        columns = _classified(texts, teacher, task)
    if not columns:
        return None

    count = len(columns["label"])
    if wrong:
        other_rows = np.roll(np.arange(count), 1 + count // (2 * _MOST_COPIES))
        columns["label"] = columns["label"].take(other_rows)
    columns["input_ids"] = _with_some_hidden(columns["input_ids"], tokenizer, random)
    columns["facts"] = pa.array([[]] * count, pa.list_(FACT))
    columns["marks"] = pa.array([[]] * count, pa.list_(MARK))
    columns["text_hash"] = pa.array(np.arange(count))
    return pa.record_batch(columns)


class _NameSwapper:
    """Swaps a name for another with the same label, from the sample of the graph's names that lies beside the shards.

    A large graph's sample has few names of a small list. Those that the `texts` have then take their place.
    """

    def __init__(self, shards: Shards, texts: pa.RecordBatch, rules: Rules, random: np.random.Generator) -> None:
        self._random = random
        self._by_label: dict[int, tuple[list[str], Array]] = {}  # The names, shortest first, and their lengths.
        manifest = shards.manifest
        if not manifest.graph or GRAPH_NAMES not in manifest.files:
            return
        data = read_verified(shards.folder, GRAPH_NAMES, manifest.files[GRAPH_NAMES])
        table = pq.ParquetFile(pa.BufferReader(data)).read()
        names, kinds = (column.combine_chunks() for column in table.columns)
        rule = rules.rule_of(kinds, pc.utf8_length(names).to_numpy())
        labels = np.append(rules.label_numbers, -1)[rule]
        order = random.permutation(len(names))
        is_sample = len(names) < manifest.graph["names"]
        in_texts = _names_in(texts, rules) if is_sample else {}
        for label in np.unique(rules.label_numbers).tolist():
            sampled = names.take(order[labels[order] == label]).to_pylist()
            chosen = max(sampled, in_texts.get(label, []), key=len)
            if chosen:
                chosen = sorted(chosen, key=len)
                self._by_label[label] = (chosen, np.array([len(name) for name in chosen]))

    def maybe_swap(self, name: str, label: int) -> str:
        if label not in self._by_label or self._random.random() >= _SHARE_OF_NAMES_SWAPPED:
            return name
        names, lengths = self._by_label[label]
        low, high = np.searchsorted(lengths, [len(name), len(name) + 1])
        reach = int(1 + _NEAR_IN_LENGTH * len(names))
        return names[self._random.integers(max(low - reach, 0), min(high + reach, len(names)))]


def _names_in(rows: pa.RecordBatch, rules: Rules) -> dict[int, list[str]]:
    """The distinct names that the rules tag in the rows, by the number of their label."""
    matches, rule = rules.entities(rows)
    texts = rows["text_a"].to_pylist()
    found: dict[int, set[str]] = {}
    for row, start, end, label in zip(matches.row, matches.start, matches.end, rules.label_numbers[rule], strict=True):
        found.setdefault(int(label), set()).add(texts[row][start:end])
    return {label: sorted(names) for label, names in found.items()}


def _tagged(rows: pa.RecordBatch, rules: Rules, swapper: _NameSwapper, tokenizer: Tokenizer, tokens: int) -> Columns:
    """The rows' texts with some names swapped, and the rules' entities as their labels."""
    matches, rule = rules.entities(rows)
    if not len(rule):
        return {}
    entities = np.column_stack([matches.start, matches.end, rules.label_numbers[rule]])
    entities_by_row = np.split(entities, np.searchsorted(matches.row, np.arange(1, len(rows))))
    lengths = rows["text_length"].to_pylist()
    texts = []
    labels = []
    for text, row_entities, length in zip(rows["text_a"].to_pylist(), entities_by_row, lengths, strict=True):
        limit = len(text) * min(tokens, length) // length  # One text may be longer than all that is wanted.
        parts = []
        spans = []
        written = 0
        read = 0
        for start, end, label in row_entities[row_entities[:, 0] < limit].tolist():
            name = swapper.maybe_swap(text[start:end], label)
            parts += [text[read:start], name]
            written += start - read + len(name)
            read = end
            spans.append({"start": written - len(name), "end": written, "type": rules.labels[label]})
        texts.append("".join(parts) + text[read:limit])
        labels.append(spans)
    encodings = [tokenizer.encode(text) for text in texts]
    return {
        "text_a": pa.array(texts),
        "label": pa.array(labels, pa.list_(_SPAN)),
        "input_ids": pa.array([encoding.ids for encoding in encodings], pa.list_(pa.int32())),
        "token_type_ids": pa.array([encoding.type_ids for encoding in encodings], pa.list_(pa.int8())),
        "text_length": pa.array(map(len, encodings), pa.int32()),
        "offsets": pa.array([encoding.offsets for encoding in encodings], pa.list_(_OFFSETS)),
    }


def _classified(rows: pa.RecordBatch, shares: LabelShares, task: Task) -> Columns:
    """The rows of whose class the graph is sure, with that class as their label."""
    votes = shares.votes(rows)
    outputs = shares.prior_logits() + votes
    is_likely = task.probabilities(outputs).max(axis=1) > _LEAST_PROBABILITY
    sure = np.flatnonzero(votes.any(axis=1) & is_likely)
    if not len(sure):
        return {}
    rows = rows.take(sure)
    decisions = task.decide(list(outputs[sure]), rows, 1)
    columns = {"label": pa.array([decision.label for decision in decisions])}
    lengths = rows["text_length"].to_pylist()
    for name in ("input_ids", "token_type_ids"):
        without_facts = [values[:length] for values, length in zip(rows[name].to_pylist(), lengths, strict=True)]
        columns[name] = pa.array(without_facts, pa.list_(pa.int32()))
    return columns | {"text_length": rows["text_length"]}


def _with_some_hidden(input_ids: pa.Array, tokenizer: Tokenizer, random: np.random.Generator) -> pa.Array:
    """Each row's ids, with some masked. Its first and last, which are special tokens, stay."""
    masks = (tokenizer.token_to_id(token) for token in ("[MASK]", "<mask>"))
    mask = next((found for found in masks if found is not None), unknown_id(tokenizer))
    ids = input_ids.flatten().to_numpy()
    lengths = input_ids.value_lengths().to_numpy()
    position = positions_within(lengths)
    is_inside = (position > 0) & (position < np.repeat(lengths, lengths) - 1)
    is_hidden = (random.random(len(ids)) < _SHARE_OF_TOKENS_HIDDEN) & is_inside & (mask >= 0)
    return pa.ListArray.from_arrays(offsets_of(lengths).astype(np.int32), np.where(is_hidden, mask, ids))


def _cache_key(
    model: Classifier, rows: pa.RecordBatch, schedule: Schedule, settings: TrainingSettings, max_length: int
) -> str:
    """A hash of all that decides the stage's weights."""
    digest = hashlib.sha256(rows.serialize())
    for tensor in model.shared_weights().values():
        digest.update(tensor.cpu().contiguous().numpy().tobytes())
    optimiser = [schedule.batch_size, schedule.learning_rate, schedule.warmup, schedule.weight_decay]
    optimiser += [schedule.max_grad_norm, schedule.head_learning_rate or 0]
    encoder = [model.encoder.config.to_json_string(), settings.freeze_embeddings]
    dropouts = [settings.dropout, settings.attention_dropout]
    task = [WEIGHT_OF_OTHER_WORDS, model.task.labels, max_length, model.view.shows_facts]
    return fs.fingerprint(digest.hexdigest(), optimiser, encoder, dropouts, task)[:32]
