"""The injector: a batch of texts in, their tokens and facts out. Every command that adds facts calls this one.

Some names' facts, with all that can be worked out about them before any row is read. Large batches share them.
"""

from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg import marking, selecting
from kg.fetching import Fetcher
from kg.linking import MentionFinder, Mentions
from kg.predicates import is_among
from kg.ragged import Array, offsets_of
from kg.records import Facts, parse_records
from kg.relevance import Candidates, FactTerms, score_facts, terms_of_facts
from kg.scripts import unspaced_characters
from kg.store import Store
from kg.text import Texts, decode, hash_slices, value_buffers
from pipeline.injector.columns import facts_column, kinds_column, marks_column, offsets_column
from pipeline.injector.row_layout import FACT_FIELDS, FactTokens, assemble, truncate
from pipeline.settings import InjectionSettings
from pipeline.shards import list_column
from pipeline.tokenizer.batch import BatchTokenizer
from pipeline.tokenizer.wordpiece import Tokens

_LEAST_NAMES = 2_000  # Fewer are prepared anew sooner than what is kept could be copied.
_MOST_BYTES = 32 << 20  # Of the facts' words. With their tokens and terms, that is some 250 MB.


class Prepared(NamedTuple):
    """`names` are the store's numbers, and `cost` is each fact's tokens. `terms` is None if facts aren't ranked."""

    names: Array
    facts: Facts
    tokens: FactTokens
    cost: Array
    terms: FactTerms | None

    def joined(self, other: "Prepared") -> "Prepared":
        facts, terms = self.facts.joined(other.facts), None
        if self.terms and other.terms:
            facts = facts._replace(identity=np.append(self.facts.identity, other.facts.identity))
            terms = self.terms.joined(other.terms)
        names, cost = np.append(self.names, other.names), np.append(self.cost, other.cost)
        return Prepared(names, facts, self.tokens.joined(other.tokens), cost, terms)

    def size(self) -> int:
        return self.facts.cells.nbytes


class PreparedKinds(NamedTuple):
    """A list of the kinds' numbers for each of the `names`."""

    names: Array
    kinds: pa.Array

    def joined(self, other: "PreparedKinds") -> "PreparedKinds":
        return PreparedKinds(np.append(self.names, other.names), pa.concat_arrays([self.kinds, other.kinds]))

    def size(self) -> int:
        return self.kinds.nbytes + self.names.nbytes


Content = TypeVar("Content", Prepared, PreparedKinds)


class Kept(Generic[Content]):
    """Most of a batch's names were in the batches before it. Threads may share this, since nothing kept is changed."""

    def __init__(self) -> None:
        self._kept: Content | None = None

    def of(self, mentioned: Array, prepare: Callable[[Array], Content]) -> tuple[Content, Array]:
        """What is prepared for the `mentioned` names, among others, and each one's place in it.

        `prepare` is not kept. It is the injector's method, and in a reference cycle a dropped injector would hold its
        store's files open until the next garbage collection.
        """
        distinct = pc.dictionary_encode(pa.array(mentioned, pa.int64()))
        names, kept = distinct.dictionary, self._kept
        if kept is None or len(names) < _LEAST_NAMES or kept.size() > _MOST_BYTES:
            kept = prepare(np.sort(names.to_numpy()))
        elif len(new := names.filter(pc.invert(pc.is_in(names, pa.array(kept.names))))):
            kept = kept.joined(prepare(np.sort(new.to_numpy())))
        if len(names) >= _LEAST_NAMES:
            self._kept = kept
        places = pc.index_in(names, pa.array(kept.names)).to_numpy().astype(np.int64)
        return kept, places.take(distinct.indices.to_numpy())


class Injected(NamedTuple):
    """The shard columns that injection adds, counts that add up over batches, and whether each row was cut."""

    columns: dict[str, pa.Array]
    counts: dict[str, int]
    truncated: Array


class Choice(NamedTuple):
    """How a batch's facts were chosen. `kept[row, field]` counts a text's tokens; `names` are the store's numbers.

    `matches` are the names to mark, if any are wanted.
    """

    texts: Texts
    tokens: Tokens
    kept: Array
    mentions: Mentions
    names: Array
    facts: Facts
    fact_tokens: FactTokens
    candidates: Candidates
    budget: selecting.Budget
    chosen: selecting.Chosen
    matches: Mentions


class BatchInjector:
    def __init__(
        self,
        store: Store | None,
        tokenizer: BatchTokenizer,
        settings: InjectionSettings,
        kinds: Sequence[str] | None = None,
    ) -> None:
        """With no store, rows get only their tokens. With a run's `kinds`, they get marks of those, and no facts."""
        self.store, self.tokenizer, self.settings = store, tokenizer, settings
        self._ranks, self._links = settings.select == "relevant", kinds is None
        self.linker = MentionFinder(store, settings.words, settings.block_names, lenient=self._ranks) if store else None
        self._kinds = known = None if kinds is None else pa.array(kinds, pa.string())
        if store and settings.marks and kinds is None:
            self._kinds = known = marking.shared_kinds(store)
        self._for_facts = store and Fetcher(store, self._ranks, lambda facts: _shortlist(facts, settings))
        self._for_marks = store and Fetcher(
            store, self._ranks, lambda facts: marking.enough_for_kinds(narrow(facts, settings), known)
        )
        self._prepared, self._prepared_kinds = Kept[Prepared](), Kept[PreparedKinds]()
        latin, han = tokenizer.ids_of("."), tokenizer.ids_of("。")
        self._stops = [latin, latin if tokenizer.unknown_id in han else han]

    def inject(self, text_a: pa.Array, text_b: pa.Array | None = None, coded: bool = False) -> Injected:
        """A row's result depends on that row alone, never on the batch. `coded` words are dictionary arrays."""
        texts, tokens, kept, mentions, _, facts, fact_tokens, _, budget, chosen, matches = self.choose(text_a, text_b)
        text_length, row_starts = (
            kept.sum(axis=1) + self.tokenizer.template.size(kept.shape[1]),
            texts.offsets[:: kept.shape[1]].copy(),
        )
        size = text_length.sum() + budget.cost[chosen.fact].sum()
        ids, types = np.empty(size, np.int32), np.zeros(size, np.int8)
        spans = np.empty((len(FACT_FIELDS), len(chosen.fact)), np.int32)
        template = self.tokenizer.template
        offsets = assemble(texts.offsets, tokens, kept, template, mentions, chosen, fact_tokens, ids, types, spans)
        columns = {
            "facts": facts_column(facts, chosen, spans, coded),
            "input_ids": list_column(offsets, pa.array(ids)),
            "token_type_ids": list_column(offsets, pa.array(types)),
            "text_length": pa.array(text_length, pa.int32()),
            "text_hash": pa.array(hash_slices(texts.codes, row_starts)),
        }
        if self.settings.is_ner:
            columns["offsets"] = offsets_column(texts, tokens)
        if self.store and self._kinds is not None:
            known, places = self._prepared_kinds.of(matches.name, self._prepare_kinds)
            kinds = kinds_column(known.kinds.take(places), self._kinds, coded)
            columns["marks"] = marks_column(texts, tokens, kept, len(template.between), matches, kinds)
        has_facts, truncated = np.diff(chosen.offsets) > 0, kept.sum(axis=1) < np.diff(tokens.offsets[:: kept.shape[1]])
        counts = {
            "mentions": len(mentions.name),
            "facts": len(chosen.fact),
            "rows_with_mentions": np.count_nonzero(np.diff(np.searchsorted(mentions.start, row_starts))),
            "rows_with_facts": np.count_nonzero(has_facts),
            "rows_truncated": np.count_nonzero(truncated),
            "rows_without_room": np.count_nonzero(chosen.crowded & ~has_facts),
            "text_tokens": text_length.sum(),
            "tokens": size,
            "unknown_tokens": np.count_nonzero(ids == self.tokenizer.unknown_id),
        }
        return Injected(columns, {name: int(count) for name, count in counts.items()}, truncated)

    def choose(self, text_a: pa.Array, text_b: pa.Array | None = None) -> Choice:
        settings, fields = self.settings, 1 if text_b is None else 2
        strings = text_a if text_b is None else _interleave(text_a, text_b)
        texts = decode(strings)
        tokens = self.tokenizer.encode(strings, texts)
        room = settings.max_length - self.tokenizer.template.size(fields)
        lengths = np.diff(tokens.offsets).reshape(-1, fields)
        kept = lengths if settings.is_ner else truncate(lengths, room)  # A tagger reads a long text in windows.

        row_starts = texts.offsets[::fields].copy()
        mentions = matches = Mentions.none()
        if self.linker:
            mentions, matches = self.linker.search(texts, self._links, self._kinds is not None)
        (names, facts, fact_tokens, cost, terms), places = self._prepared.of(mentions.name, self._prepare)
        mentions = mentions._replace(name=places)

        once = self._ranks and not settings.is_ner  # A tagger needs the facts at each mention.
        candidates = selecting.offer(row_starts, mentions, facts, once)
        if terms:
            score_facts(texts.folded(), row_starts, mentions, candidates, terms)
        used, uncapped = kept.sum(axis=1), settings.is_ner and settings.max_facts is None
        most = max(settings.facts_per_row, int(used.max(initial=0)) * uncapped)
        left = np.where(used > room, used, room - used)
        budget = selecting.Budget(left, cost, settings.facts_per_entity, most)
        chosen = selecting.choose(row_starts, mentions, candidates, facts, budget, once, selecting.SPREAD * self._ranks)
        return Choice(texts, tokens, kept, mentions, names, facts, fact_tokens, candidates, budget, chosen, matches)

    def sample_names(self) -> pa.Table:
        """Some of the graph's names, each with the `kinds` that its marks would have."""
        assert self.store
        names = marking.sampled_names(self.store)
        kinds = kinds_column(self._prepare_kinds(names).kinds, self._kinds, coded=False)
        return pa.table({"name": marking.spellings(self.store.facts(names)), "kinds": kinds})

    def _prepare(self, names: Array) -> Prepared:
        facts = self._for_facts.fetch(names) if self._for_facts else parse_records(pa.array([], pa.string()))
        facts = _shortlist(facts, self.settings)
        tokens = self._tokenise(facts, cells := decode(facts.cells))
        if not self._ranks:
            return Prepared(names, facts, tokens, tokens.lengths(), None)
        terms = terms_of_facts(facts, cells := cells.folded(), self.settings.prefer_predicates)
        return Prepared(names, selecting.with_duplicates_alike(facts, cells), tokens, tokens.lengths(), terms)

    def _prepare_kinds(self, names: Array) -> PreparedKinds:
        assert self._for_marks
        return PreparedKinds(names, marking.kinds_of(narrow(self._for_marks.fetch(names), self.settings), self._kinds))

    def _tokenise(self, facts: Facts, cells: Texts) -> FactTokens:
        strings = facts.cells
        if (value_buffers(strings)[0] == ord("_")).any():  # The predicate is_a reads "is a".
            is_predicate = np.arange(len(strings)) % 3 == 1
            strings = pc.if_else(is_predicate, pc.replace_substring(strings, "_", " "), strings)
            cells = decode(strings)
        starts_unspaced = unspaced_characters()[cells.codes[cells.offsets[:-1]]]
        if self.tokenizer.reads_spaces:  # Else the parts would run into one word.
            strings = pc.if_else(starts_unspaced, strings, pc.binary_join_element_wise("", strings, " "))
            cells = decode(strings)
        tokens = self.tokenizer.encode(strings, cells)
        is_han = starts_unspaced[facts.subject_cell] | starts_unspaced[1::3] | starts_unspaced[2::3]
        stop_offsets = offsets_of(np.array([len(stop) for stop in self._stops]))
        return FactTokens(
            np.concatenate([*self._stops, tokens.ids], dtype=np.int32),
            np.append(stop_offsets, stop_offsets[-1] + tokens.offsets[1:]),
            facts.subject_cell,
            is_han.astype(np.int64),
        )


def narrow(facts: Facts, settings: InjectionSettings) -> Facts:
    """Those that --predicates and --exclude-predicates leave."""
    if settings.predicates:
        facts = facts.only(is_among(facts.predicates(), settings.predicates))
    if settings.exclude_predicates:
        facts = facts.only(~is_among(facts.predicates(), settings.exclude_predicates))
    return facts


def _shortlist(facts: Facts, settings: InjectionSettings) -> Facts:
    facts = narrow(facts, settings)
    if settings.prefer_predicates:
        facts = selecting.preferred_first(facts, settings.prefer_predicates)
    if settings.select == "first":
        return selecting.first_facts(facts, settings.facts_per_entity)
    return selecting.shortlist(facts)


def _interleave(a: pa.Array, b: pa.Array) -> pa.Array:
    """a₀, b₀, a₁, b₁, …, so that each row's text is one stretch of code points."""
    return pa.concat_arrays([a, b]).take(np.arange(2 * len(a)).reshape(2, -1).T.ravel())
