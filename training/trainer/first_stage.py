"""The first stage: the encoder learns from unlabelled text what the graph alone makes of it.

It is shown no mark and no fact, so it must learn what such names look like and where they stand. That carries over to
the names that the graph lacks.

Unlabelled texts, labelled by the graph and made harder, so that an encoder can't learn them by heart.
"""

import hashlib
from dataclasses import asdict, replace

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
from training.graph_model.graph_alone import GraphAlone
from training.graph_model.registry import GraphModel
from training.graph_model.rules import WEIGHT_OF_OTHER_WORDS, Rules
from training.graph_model.shares import LabelShares
from training.model.classifier import Classifier
from training.settings import TrainingSettings
from training.tasks.classification import Task
from training.trainer.defaults import first_stage_rate
from training.trainer.recipe import Objective, Stage

_SWAPPED, _HIDDEN = 0.5, 0.15  # Of the names, and of the tokens.
_MOST_COPIES = 3  # Of a text, where there are few. Each has other names swapped and other tokens hidden.
_NEAR_IN_LENGTH = 0.1  # A name is swapped for one within this share of all those of its label, in order of length.
_SURE = 0.5  # The least probability of a class that is taught.
Columns = dict[str, pa.Array]


def weakly_labelled_rows(
    shards: Shards, teacher: GraphModel, task: Task, tokens: int, wrong: bool
) -> pa.RecordBatch | None:
    """Rows of about so many `tokens`, with no mark and no fact; None if the graph labels nothing in them.

    If `wrong`, as a control, each has the labels of another.
    """
    wanted, random = rows_with(tokens, shards.manifest.splits[UNLABELLED]), np.random.default_rng(0)
    texts = read_sample(shards.folder, shards.manifest, UNLABELLED, wanted)
    texts = texts.take(np.arange(min(wanted, _MOST_COPIES * len(texts))) % len(texts))
    tokenizer = Tokenizer.from_buffer(shards.tokenizer)
    tokenizer.encode_special_tokens = True
    if isinstance(teacher, Rules):
        columns = _tagged(texts, teacher, _Namesakes(shards, texts, teacher, random), tokenizer, tokens)
    else:
        columns = _classified(texts, teacher, task)
    if not columns:
        return None
    count = len(columns["label"])
    if wrong:
        columns["label"] = columns["label"].take(np.roll(np.arange(count), 1 + count // (2 * _MOST_COPIES)))
    columns["input_ids"] = _with_some_hidden(columns["input_ids"], tokenizer, random)
    columns |= {name: pa.array([[]] * count, pa.list_(kind)) for name, kind in (("facts", FACT), ("marks", MARK))}
    return pa.record_batch(columns | {"text_hash": pa.array(np.arange(count))})


class _Namesakes:
    """The sample of the graph's names that lies beside the shards, by the label that the rules give them.

    A large graph's sample has few names of a small list. Those that the `texts` have then take their place.
    """

    def __init__(self, shards: Shards, texts: pa.RecordBatch, rules: Rules, random: np.random.Generator) -> None:
        self._random, self._by_label = random, dict[int, tuple[list[str], Array]]()
        if GRAPH_NAMES not in shards.manifest.files:
            return
        data = read_verified(shards.folder, GRAPH_NAMES, shards.manifest.files[GRAPH_NAMES])
        names, kinds = (column.combine_chunks() for column in pq.ParquetFile(pa.BufferReader(data)).read().columns)
        labels = np.append(rules.label_numbers, -1)[rules.rule_of(kinds, pc.utf8_length(names).to_numpy())]
        order = random.permutation(len(names))
        is_sample = len(names) < (shards.manifest.graph or {})["names"]
        in_texts = _names_in(texts, rules) if is_sample else {}
        for label in np.unique(rules.label_numbers).tolist():
            sampled = names.take(order[labels[order] == label]).to_pylist()
            if chosen := sorted(max(sampled, in_texts.get(label, []), key=len), key=len):
                self._by_label[label] = chosen, np.array(list(map(len, chosen)))

    def maybe_swap(self, name: str, label: int) -> str:
        if label not in self._by_label or self._random.random() >= _SWAPPED:
            return name
        names, lengths = self._by_label[label]
        (low, high), reach = np.searchsorted(lengths, [len(name), len(name) + 1]), 1 + _NEAR_IN_LENGTH * len(names)
        return names[self._random.integers(max(low - int(reach), 0), min(high + int(reach), len(names)))]


def _names_in(rows: pa.RecordBatch, rules: Rules) -> dict[int, list[str]]:
    """The distinct ones, by the number of their label."""
    (matches, rule), texts = rules.entities(rows), rows["text_a"].to_pylist()
    found: dict[int, set[str]] = {}
    for row, start, end, label in zip(matches.row, matches.start, matches.end, rules.label_numbers[rule], strict=True):
        found.setdefault(int(label), set()).add(texts[row][start:end])
    return {label: sorted(names) for label, names in found.items()}


def _tagged(rows: pa.RecordBatch, rules: Rules, namesakes: _Namesakes, tokenizer: Tokenizer, tokens: int) -> Columns:
    matches, rule = rules.entities(rows)
    if not len(rule):
        return {}
    entities = np.column_stack([matches.start, matches.end, rules.label_numbers[rule]])
    by_row = np.split(entities, np.searchsorted(matches.row, np.arange(1, len(rows))))
    texts, labels, lengths = [], [], rows["text_length"].to_pylist()
    for text, found, length in zip(rows["text_a"].to_pylist(), by_row, lengths, strict=True):
        limit = len(text) * min(tokens, length) // length  # One text may be longer than all that is wanted.
        parts, spans, size, reached = [], [], 0, 0
        for start, end, label in found[found[:, 0] < limit].tolist():
            parts += [text[reached:start], name := namesakes.maybe_swap(text[start:end], label)]
            size, reached = size + start - reached + len(name), end
            spans.append({"start": size - len(name), "end": size, "type": rules.labels[label]})
        texts.append("".join(parts) + text[reached:limit])
        labels.append(spans)
    encoded = [tokenizer.encode(text) for text in texts]
    places = pa.list_(pa.struct([("start", pa.int32()), ("end", pa.int32())]))
    return {
        "text_a": pa.array(texts),
        "label": pa.array(labels, pa.list_(pa.struct([*places.value_type, ("type", pa.string())]))),
        "input_ids": pa.array([each.ids for each in encoded], pa.list_(pa.int32())),
        "token_type_ids": pa.array([each.type_ids for each in encoded], pa.list_(pa.int8())),
        "text_length": pa.array(map(len, encoded), pa.int32()),
        "offsets": pa.array([each.offsets for each in encoded], places),
    }


def _classified(rows: pa.RecordBatch, shares: LabelShares, task: Task) -> Columns:
    """Only the rows of whose class the graph is sure."""
    votes = shares.votes(rows)
    outputs = shares.prior_logits() + votes
    sure = np.flatnonzero(votes.any(axis=1) & (task.probabilities(outputs).max(axis=1) > _SURE))
    if not len(sure):
        return {}
    rows = rows.take(sure)
    columns = {"label": pa.array([decision.label for decision in task.decide(list(outputs[sure]), rows, 1)])}
    for name in ("input_ids", "token_type_ids"):
        pairs = zip(rows[name].to_pylist(), rows["text_length"].to_pylist(), strict=True)
        columns[name] = pa.array([values[:length] for values, length in pairs], pa.list_(pa.int32()))
    return columns | {"text_length": rows["text_length"]}


def _with_some_hidden(lists: pa.Array, tokenizer: Tokenizer, random: np.random.Generator) -> pa.Array:
    masks = (tokenizer.token_to_id(token) for token in ("[MASK]", "<mask>"))
    mask = next((found for found in masks if found is not None), unknown_id(tokenizer))
    ids, lengths = lists.flatten().to_numpy(), lists.value_lengths().to_numpy()
    place = positions_within(lengths)
    is_hidden = (random.random(len(ids)) < _HIDDEN) & (place > 0) & (place < np.repeat(lengths, lengths) - 1)
    return pa.ListArray.from_arrays(offsets_of(lengths).astype(np.int32), np.where(is_hidden & (mask >= 0), mask, ids))


_WORTH_TEACHING = 0.5  # The least precision of a rule, on the labelled rows.
_TOKENS_IN_A_BATCH, _LARGEST_BATCH = 512, 32
_LEAST_STEPS, _FEWEST_TOKENS_IN_A_BATCH = 100, 96  # Little text gets smaller batches, and so more steps.
_HEAD_RATE = 2e-3
_ROWS_FOR_FULL_RATE = 50


def stage(model: Classifier, baseline: GraphAlone) -> Stage | None:
    """None if the graph has nothing to teach. Nothing in it depends on --seed, so that seeds can share it."""
    settings, shards, teacher = baseline.settings, baseline.shards, baseline.model
    if isinstance(teacher, Rules) and not settings.kind_labels:
        teacher = Rules.fit(teacher.labels, teacher.source, baseline.train, _WORTH_TEACHING)
    rows = weakly_labelled_rows(shards, teacher, model.task, settings.unlabelled_tokens, settings.wrong_kinds)
    if rows is None:
        if not baseline.has_labels:
            raise InputError(
                f"No unlabelled text of {shards.folder} has a name of the kinds in --kind-labels.\n"
                f"See what the graph finds with {console.command('explain')}."
            )
        return None
    examples = Examples(SplitRows([rows]), model.view, shards.max_length, training=True)
    config = model.encoder.config
    tokens = np.clip(examples.text_lengths.sum() / _LEAST_STEPS, _FEWEST_TOKENS_IN_A_BATCH, _TOKENS_IN_A_BATCH)
    schedule = replace(
        settings,
        seed=0,
        epochs=1,
        steps_per_epoch=None,
        gradient_accumulation=1,
        batch_size=int(np.clip(round(tokens / examples.text_lengths.mean()), 1, _LARGEST_BATCH)),
        learning_rate=first_stage_rate(config.num_hidden_layers, config.hidden_size),
        head_learning_rate=_HEAD_RATE,
    )
    if not baseline.has_labels:  # It is the only stage, so the rate that was asked for is meant for it.
        schedule = replace(schedule, learning_rate=settings.learning_rate)
    weights = np.append(WEIGHT_OF_OTHER_WORDS, np.ones(len(model.task.output_names) - 1))
    task = model.task.weighted(weights if model.task.is_ner else None)
    objective = Objective(lambda batch: {"targets": task.targets(batch)}, task.loss_sum)
    shared = folders.cache_folder() / "first-stages" / _key(model, rows, asdict(schedule), shards.max_length)
    return Stage(model, examples, objective, schedule, shared=shared)


def schedule_after(settings: TrainingSettings, rows: int) -> TrainingSettings:
    """For the labels. A few rows are fitted at once, and the optimiser then drifts, undoing the first stage."""
    return replace(settings, learning_rate=settings.learning_rate * min(rows / _ROWS_FOR_FULL_RATE, 1))


def _key(model: Classifier, rows: pa.RecordBatch, schedule: dict[str, object], max_length: int) -> str:
    """A hash of all that decides the stage's weights."""
    digest = hashlib.sha256(rows.serialize())
    for tensor in model.shared_weights().values():
        digest.update(tensor.cpu().contiguous().numpy().tobytes())
    read = ("batch_size", "learning_rate", "warmup", "weight_decay", "max_grad_norm", "freeze_embeddings")
    how = [schedule[name] for name in (*read, "dropout", "attention_dropout")]
    constants = [WEIGHT_OF_OTHER_WORDS, _HEAD_RATE, model.task.labels, max_length, model.view.shows_facts]
    config = model.encoder.config.to_json_string()
    return fs.fingerprint(digest.hexdigest(), config, how, constants)[:32]
