"""The injector: a batch of texts in, their tokens and facts out. Every command that adds facts calls this one."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg import marking, pairing, selecting
from kg.fetching import Fetcher
from kg.linking import MentionFinder, Mentions
from kg.predicates import is_among
from kg.ragged import Array, offsets_of, ranges
from kg.records import Facts, parse_records
from kg.relevance import NEVER, Candidates, FactTerms, score_facts, terms_of_facts
from kg.scripts import unspaced_characters
from kg.store import Store
from kg.text import Texts, decode, hash_slices, value_buffers
from pipeline.injector.columns import facts_column, kinds_column, links_column, marks_column, offsets_column
from pipeline.injector.row_layout import FACT_FIELDS, FactTokens, assemble, truncate
from pipeline.settings import InjectionSettings
from pipeline.shards import ROWS_WANTING, list_column
from pipeline.tokenizer.batch import BatchTokenizer
from pipeline.tokenizer.wordpiece import Tokens

# A batch with fewer mentions is prepared anew, which is quicker than copying the cache to add to it.
_LEAST_MENTIONS = 2_000
# The cache starts again when its facts' words have more bytes. With their tokens and terms, that is some 250 MB.
_MOST_BYTES = 32 << 20


class Injected(NamedTuple):
    """The shard columns that injection adds, counts that add up over batches, and whether each row was cut."""

    columns: dict[str, pa.Array]
    counts: dict[str, int]
    truncated: Array


class Choice(NamedTuple):
    """How a batch's facts were chosen.

    `kept[row, field]` counts the tokens that a text keeps. A mention's name indexes `facts`, and `names` has the
    store's number for it. `matches` are the names to mark, if any are wanted.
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
    prepared: "_PreparedFacts"


class _PreparedFacts(NamedTuple):
    """Some names' facts, with all that can be worked out about them before any row is read.

    `names` are the store's numbers, and `cost` counts each fact's tokens. `terms` is None if facts aren't ranked,
    and `keys` if pairs get no links.
    """

    names: Array
    facts: Facts
    tokens: FactTokens
    cost: Array
    terms: FactTerms | None
    keys: pairing.FactKeys | None

    def joined(self, other: "_PreparedFacts") -> "_PreparedFacts":
        facts = self.facts.joined(other.facts)
        terms = None
        if self.terms and other.terms:
            facts = facts._replace(identity=np.append(self.facts.identity, other.facts.identity))
            terms = self.terms.joined(other.terms)
        return _PreparedFacts(
            names=np.append(self.names, other.names),
            facts=facts,
            tokens=self.tokens.joined(other.tokens),
            cost=np.append(self.cost, other.cost),
            terms=terms,
            keys=self.keys.joined(other.keys) if self.keys and other.keys else None,
        )

    def size(self) -> int:
        return self.facts.cells.nbytes


class _PreparedKinds(NamedTuple):
    """A list of the kinds' numbers for each of the `names`."""

    names: Array
    kinds: pa.Array

    def joined(self, other: "_PreparedKinds") -> "_PreparedKinds":
        return _PreparedKinds(np.append(self.names, other.names), pa.concat_arrays([self.kinds, other.kinds]))

    def size(self) -> int:
        return self.kinds.nbytes + self.names.nbytes


_Prepared = TypeVar("_Prepared", _PreparedFacts, _PreparedKinds)


class _NameCache(Generic[_Prepared]):
    """Keeps what was prepared for large batches, since most of a batch's names were in the batches before it.

    Threads may share this, since nothing that it keeps is ever changed.
    """

    def __init__(self) -> None:
        self._prepared: _Prepared | None = None

    def get(self, mentioned: Array, prepare: Callable[[Array], _Prepared]) -> tuple[_Prepared, Array]:
        """What is prepared for the `mentioned` names, among others, and each one's place in it.

        `prepare` is not kept. It is the injector's method, and in a reference cycle a dropped injector would hold its
        store's files open until the next garbage collection.
        """
        distinct = pc.dictionary_encode(pa.array(mentioned, pa.int64()))
        names = distinct.dictionary
        is_large_batch = len(mentioned) >= _LEAST_MENTIONS
        prepared = self._prepared
        if prepared is None or not is_large_batch or prepared.size() > _MOST_BYTES:
            prepared = prepare(np.sort(names.to_numpy()))
        else:
            is_cached = pc.is_in(names, pa.array(prepared.names))
            new_names = names.filter(pc.invert(is_cached))
            if len(new_names):
                prepared = prepared.joined(prepare(np.sort(new_names.to_numpy())))
        if is_large_batch:
            self._prepared = prepared
        places = pc.index_in(names, pa.array(prepared.names)).to_numpy().astype(np.int64)
        return prepared, places.take(distinct.indices.to_numpy())


class BatchInjector:
    """Tokenises batches of texts or pairs, and adds their facts and marks.

    With no store, rows get only their tokens. With a run's `kinds`, they get marks of those, and no facts.
    """

    def __init__(
        self,
        store: Store | None,
        tokenizer: BatchTokenizer,
        settings: InjectionSettings,
        kinds: Sequence[str] | None = None,
    ) -> None:
        self.store = store
        self.tokenizer = tokenizer
        self.settings = settings
        self._ranks = settings.select == "relevant"
        self._adds_facts = kinds is None

        known_kinds = None  # Rows get marks only if this is set.
        if kinds is not None:
            known_kinds = pa.array(kinds, pa.string())
        elif store and settings.marks:
            known_kinds = marking.shared_kinds(store)
        self._kinds = known_kinds

        self.finder: MentionFinder | None = None
        self._fact_fetcher: Fetcher | None = None
        self._kind_fetcher: Fetcher | None = None
        if store:
            self.finder = MentionFinder(store, settings.words, settings.block_names, lenient=self._ranks)
            # Neither function may refer to `self`, which would make a reference cycle.
            self._fact_fetcher = Fetcher(store, self._ranks, lambda facts: _shortlist(facts, settings))
            self._kind_fetcher = Fetcher(
                store,
                self._ranks,
                lambda facts: marking.enough_for_kinds(with_allowed_predicates(facts, settings), known_kinds),
            )
        self._key_maker = pairing.KeyMaker(store) if store and settings.links else None
        self._fact_cache = _NameCache[_PreparedFacts]()
        self._kind_cache = _NameCache[_PreparedKinds]()

        latin_stop = tokenizer.ids_of(".")
        han_stop = tokenizer.ids_of("。")
        if tokenizer.unknown_id in han_stop:
            han_stop = latin_stop
        self._stops = [latin_stop, han_stop]

    def inject(self, text_a: pa.Array, text_b: pa.Array | None = None, coded: bool = False) -> Injected:
        """The columns for a batch of texts or pairs. A row's result depends on that row alone, never on the batch.

        With `coded`, the words of facts and kinds are dictionary arrays.
        """
        choice = self.choose(text_a, text_b)
        texts, tokens, kept, mentions, _, facts, fact_tokens, _, budget, chosen, *_ = choice
        template = self.tokenizer.template
        fields = kept.shape[1]
        row_starts = texts.offsets[::fields].copy()
        kept_in_row = kept.sum(axis=1)
        text_length = kept_in_row + template.size(fields)

        size = text_length.sum() + budget.cost[chosen.fact].sum()
        ids = np.empty(size, np.int32)
        types = np.zeros(size, np.int8)
        spans = np.empty((len(FACT_FIELDS), len(chosen.fact)), np.int32)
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
            columns["marks"] = self._marks_column(choice, coded)
        if self._key_maker and fields == 2:
            columns["links"] = self._links_column(choice, coded)

        has_facts = np.diff(chosen.offsets) > 0
        truncated = kept_in_row < np.diff(tokens.offsets[::fields])
        mentions_in_row = np.diff(np.searchsorted(mentions.start, row_starts))
        without_room = np.flatnonzero(chosen.crowded & ~has_facts)
        counts = {
            "mentions": len(mentions.name),
            "facts": len(chosen.fact),
            "rows_with_mentions": np.count_nonzero(mentions_in_row),
            "rows_with_facts": np.count_nonzero(has_facts),
            "rows_truncated": np.count_nonzero(truncated),
            "rows_without_room": len(without_room),
            "text_tokens": text_length.sum(),
            "tokens": size,
            "unknown_tokens": np.count_nonzero(ids == self.tokenizer.unknown_id),
            **_lengths_wanted(choice, without_room, template.size(fields)),
        }
        return Injected(columns, {name: int(count) for name, count in counts.items()}, truncated)

    def choose(self, text_a: pa.Array, text_b: pa.Array | None = None) -> Choice:
        """Tokenise a batch, find its mentions, and choose each row's facts."""
        is_ner = self.settings.is_ner
        strings = text_a
        fields = 1
        if text_b is not None:
            strings = _interleave(text_a, text_b)
            fields = 2
        texts = decode(strings)
        row_starts = texts.offsets[::fields].copy()

        tokens = self.tokenizer.encode(strings, texts)
        room = self.settings.max_length - self.tokenizer.template.size(fields)
        kept = np.diff(tokens.offsets).reshape(-1, fields)
        if not is_ner:  # A tagger reads a long text in windows.
            kept = truncate(kept, room)

        mentions = matches = Mentions.none()
        if self.finder:
            mentions, matches = self.finder.search(texts, links=self._adds_facts, matches=self._kinds is not None)
        prepared, places = self._fact_cache.get(mentions.name, self._prepare_facts)
        names, facts, fact_tokens, cost, terms, _ = prepared
        mentions = mentions._replace(name=places)

        once = self._ranks and not is_ner  # A tagger needs the facts at each mention.
        candidates = selecting.offer(row_starts, mentions, facts, once)
        if terms and self.settings.facts_per_row:
            score_facts(texts.folded(), row_starts, mentions, candidates, terms)
        budget = self._budget(kept.sum(axis=1), room, cost)
        spread = selecting.SPREAD if self._ranks else 0
        chosen = selecting.choose(row_starts, mentions, candidates, facts, budget, once, spread)
        return Choice(
            texts, tokens, kept, mentions, names, facts, fact_tokens, candidates, budget, chosen, matches, prepared
        )

    def sample_names(self) -> pa.Table:
        """Some of the graph's names, each with the `kinds` that its marks would have."""
        assert self.store
        names = marking.sampled_names(self.store)
        kinds = kinds_column(self._prepare_kinds(names).kinds, self._kinds, coded=False)
        return pa.table({"name": marking.spellings(self.store.facts(names)), "kinds": kinds})

    def _budget(self, used: Array, room: int, cost: Array) -> selecting.Budget:
        """What facts may take, in rows that have `room` tokens and whose texts have `used` some."""
        settings = self.settings
        per_row = settings.facts_per_row
        if settings.is_ner and settings.max_facts is None:
            per_row = max(per_row, int(used.max(initial=0)))
        # Only a tagger's text can be longer than the room. Its facts may then take as many tokens as it does.
        left = np.where(used > room, used, room - used)
        return selecting.Budget(left, cost, settings.facts_per_entity, per_row)

    def _marks_column(self, choice: Choice, coded: bool) -> pa.Array:
        prepared, places = self._kind_cache.get(choice.matches.name, self._prepare_kinds)
        kinds = kinds_column(prepared.kinds.take(places), self._kinds, coded)
        between = len(self.tokenizer.template.between)
        return marks_column(choice.texts, choice.tokens, choice.kept, between, choice.matches, kinds)

    def _links_column(self, choice: Choice, coded: bool) -> pa.Array:
        names, facts, _, _, terms, keys = choice.prepared
        assert keys
        texts = choice.texts.folded()
        mentions = _within_kept_tokens(choice)
        # Each text is a row of its own here, so that a fact scores by what its own text asks, and not by the answer.
        candidates = selecting.offer(texts.offsets, mentions, facts, once=False)
        if terms:
            score_facts(texts, texts.offsets, mentions, candidates, terms)
        linked, links = pairing.find_links(texts, mentions._replace(name=names[mentions.name]), candidates, keys)
        mentions = Mentions._make(part[linked] for part in mentions)
        between = len(self.tokenizer.template.between)
        return links_column(texts, choice.tokens, choice.kept, between, mentions, links, facts, coded)

    def _prepare_kinds(self, names: Array) -> _PreparedKinds:
        assert self._kind_fetcher
        facts = with_allowed_predicates(self._kind_fetcher.fetch(names), self.settings)
        return _PreparedKinds(names, marking.kinds_of(facts, self._kinds))

    def _prepare_facts(self, names: Array) -> _PreparedFacts:
        facts = self._fact_fetcher.fetch(names) if self._fact_fetcher else _no_facts()
        facts = _shortlist(facts, self.settings)
        cells = decode(facts.cells)
        tokens = self._tokenise_facts(facts, cells)
        terms = None
        if self._ranks:
            cells = cells.folded()
            terms = terms_of_facts(facts, cells, self.settings.prefer_predicates)
            facts = selecting.with_duplicates_alike(facts, cells)
        keys = self._key_maker.keys_of(facts) if self._key_maker else None
        return _PreparedFacts(names, facts, tokens, tokens.lengths(), terms, keys)

    def _tokenise_facts(self, facts: Facts, cells: Texts) -> FactTokens:
        """The tokens of `facts`, whose decoded `cells` are given. A fact with a Han part gets the Han full stop."""
        strings = facts.cells
        data, _ = value_buffers(strings)
        if (data == ord("_")).any():  # The predicate is_a reads "is a".
            is_predicate = np.arange(len(strings)) % 3 == 1
            strings = pc.if_else(is_predicate, pc.replace_substring(strings, "_", " "), strings)
            cells = decode(strings)
        starts_unspaced = unspaced_characters()[cells.codes[cells.offsets[:-1]]]
        if self.tokenizer.reads_spaces:  # Without a space before each, the parts would run into one word.
            strings = pc.if_else(starts_unspaced, strings, pc.binary_join_element_wise("", strings, " "))
            cells = decode(strings)
        tokens = self.tokenizer.encode(strings, cells)
        is_han = starts_unspaced[facts.subject_cell] | starts_unspaced[1::3] | starts_unspaced[2::3]
        stop_offsets = offsets_of(np.array([len(stop) for stop in self._stops]))
        return FactTokens(
            ids=np.concatenate([*self._stops, tokens.ids], dtype=np.int32),
            offsets=np.append(stop_offsets, stop_offsets[-1] + tokens.offsets[1:]),
            subject_cell=facts.subject_cell,
            stop_cell=is_han.astype(np.int64),
        )


def with_allowed_predicates(facts: Facts, settings: InjectionSettings) -> Facts:
    """The facts that --predicates and --exclude-predicates leave."""
    if settings.predicates:
        facts = facts.only(is_among(facts.predicates(), settings.predicates))
    if settings.exclude_predicates:
        facts = facts.only(~is_among(facts.predicates(), settings.exclude_predicates))
    return facts


def _shortlist(facts: Facts, settings: InjectionSettings) -> Facts:
    """The facts of each name that a row may get."""
    facts = with_allowed_predicates(facts, settings)
    if settings.prefer_predicates:
        facts = selecting.preferred_first(facts, settings.prefer_predicates)
    if settings.select == "first":
        return selecting.first_facts(facts, settings.facts_per_entity)
    return selecting.shortlist(facts)


def _within_kept_tokens(choice: Choice) -> Mentions:
    """The mentions that begin in what is kept of their texts. So a row's cost is bounded, however long its texts."""
    tokens = choice.tokens
    text = np.searchsorted(choice.texts.offsets, choice.mentions.start, side="right") - 1
    first_token = np.searchsorted(tokens.ends, choice.mentions.start.astype(tokens.ends.dtype), side="right")
    is_kept = first_token < tokens.offsets[text] + choice.kept.ravel()[text]
    return Mentions._make(part[is_kept] for part in choice.mentions)


def _lengths_wanted(choice: Choice, rows: Array, specials: int) -> Counter[str]:
    """Counts of the `rows`, which have no room for a fact, by the --max-length that would hold their texts and one."""
    if not len(rows):
        return Counter()
    fields = choice.kept.shape[1]
    row_starts = choice.texts.offsets[::fields]
    first_mention, end_mention = np.searchsorted(choice.mentions.start, [row_starts[rows], row_starts[rows + 1]])
    mentions = ranges(first_mention, end_mention - first_mention)
    first_facts, bounds, scores = choice.candidates
    offered = bounds[mentions + 1] - bounds[mentions]
    costs = choice.budget.cost[ranges(first_facts[mentions], offered)]
    is_usable = scores[ranges(bounds[mentions], offered)] > NEVER
    row_bounds = offsets_of(bounds[end_mention] - bounds[first_mention])
    least_cost = np.minimum.reduceat(np.where(is_usable, costs, costs.max()), row_bounds[:-1])
    wanted = np.diff(choice.tokens.offsets[::fields])[rows] + specials + least_cost
    # Rounded up to 64, or for long rows to a power of two, so that the counts are few.
    rounded = np.where(wanted <= 512, -(-wanted // 64) * 64, 2 ** np.ceil(np.log2(wanted)).astype(np.int64))
    return Counter(f"{ROWS_WANTING}{length}" for length in np.sort(rounded).tolist())


def _no_facts() -> Facts:
    return parse_records(pa.array([], pa.string()))


def _interleave(a: pa.Array, b: pa.Array) -> pa.Array:
    """a₀, b₀, a₁, b₁, …, so that each row's text is one stretch of code points."""
    order = np.arange(2 * len(a)).reshape(2, -1).T.ravel()
    return pa.concat_arrays([a, b]).take(order)
