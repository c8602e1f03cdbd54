"""NER rows that are a text with a list of spans, as any annotation tool writes them.

A *convention* is one of `SPAN_OFFSETS`: what a span's offsets count, and whether its end is inclusive. Where it is
None, offsets count the tokens of a text that is a list of them, and else characters.
"""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any, NamedTuple, NotRequired, TypedDict

from kg.errors import InputError
from kg.scripts import word_characters
from pipeline.readers.datasets import values
from pipeline.readers.formats.syntax import UnreadableError
from pipeline.readers.headers import plain_name
from pipeline.settings import SPAN_OFFSETS

# The keys under which tools write each part of a span. Within a part, an earlier name wins.
_KEYS = {
    "start": "start startoffset startidx startindex startpos startposition startchar charstart begin beginoffset "
    "offset from tokenstart starttoken",
    "end": "end endoffset endidx endindex endpos endposition endchar charend stop to tokenend endtoken",
    "range": "span pos position offset offsets charspan range index indices",
    "length": "length len",
    "type": "type label labels entitytype labeltype entitygroup tag category class obj",
    "words": "text word mention entity entitytext entityname span surface",
    "name": "name value",
    "uncertain end": "endidx tokenend index indices",  # Tools disagree on whether these ends are inclusive.
}
_ASTRAL = re.compile("[\U00010000-\U0010ffff]")  # Emoji and rare Han characters, which UTF-16 counts as two.
_OFFSET = re.compile(r"\d+(\.0*)?")  # pandas writes 5.0 in a column that has a missing value.
_UNITS = ("characters", "utf-16")


class Span(TypedDict):
    """A span as the shards have it. Its offsets count characters, and its end is exclusive."""

    start: int
    end: int
    type: str
    ids: NotRequired[list[str]]


class WrittenSpan(NamedTuple):
    """A span as the file has it, with any of its offsets and its own words."""

    type: str
    start: int | None = None
    end: int | None = None
    words: str | None = None
    has_uncertain_end: bool = False  # Whether its key leaves open if the end is inclusive.
    ids: tuple[str, ...] | None = None  # The ids of the entries that it names.


class SpanRules(NamedTuple):
    """How a dataset's spans are read."""

    offsets: str | None = None  # Their convention.
    trusts_words: bool = True  # False where the key for the words holds something else, such as the entity's id.
    has_ids: bool = False  # Whether the shards' spans have the field `ids`.

    def is_bare(self, span: WrittenSpan) -> bool:
        """Whether only its offsets say where the span is."""
        return span.end is not None and not (span.words and self.trusts_words)


# From a label's cell to its spans as they are written.


def written_spans(label: str) -> list[WrittenSpan] | None:
    """The spans that a label lists; None if it is no list of spans."""
    if label.startswith('["'):
        return None
    value = values.unwrap(values.parse(label))
    if isinstance(value, dict):
        found = list(_spans_in_mapping(value))
    elif isinstance(value, list):
        found = list(map(_written_span, value))
    else:
        return None
    if None in found:
        return None
    return [span for span in found if span]


def _spans_in_mapping(value: dict[str, Any]) -> Iterator[WrittenSpan | None]:
    """The spans of an object, and None for what is no span.

    It is one span; or has a list for each key, as Hugging Face stores spans; or each type's words, places, or both.
    """
    keys = tuple(value)
    if _keys_for("type", keys) and (_keys_for("start", keys) or _keys_for("words", keys)):
        if all(isinstance(column, list) for column in value.values()):
            for row in zip(*value.values(), strict=False):
                yield _written_span(dict(zip(keys, row, strict=True)))
        else:
            yield _written_span(value)
        return
    for entity_type, spans in value.items():
        yield from _spans_of_type(entity_type, spans)


def _spans_of_type(entity_type: str, spans: Any) -> Iterator[WrittenSpan | None]:
    if isinstance(spans, dict) and all(isinstance(places, list) for places in spans.values()):
        for words, places in spans.items():
            for place in places:
                yield _written_span({"type": entity_type, "span": place, "text": words})
    elif isinstance(spans, list):
        for words_or_place in spans:
            if _is_text(words_or_place):
                yield WrittenSpan(entity_type, words=words_or_place)
            else:
                yield _written_span({"type": entity_type, "span": words_or_place})
    elif spans is not None:
        yield None


def _written_span(item: Any) -> WrittenSpan | None:
    try:
        if isinstance(item, dict):
            return _span_from_keys(item)
        if isinstance(item, list):
            return _span_from_list(item)
    except (ValueError, TypeError, LookupError):
        pass  # It has the keys of a span, but not its values.
    return None


def _span_from_list(item: list[Any]) -> WrittenSpan | None:
    """Start, end and type, and perhaps the words, before or after those; or only the words and the type."""
    if not all(map(_is_text, item)):
        return None
    numbers = [_offset(part) for part in item if _OFFSET.fullmatch(part)]
    names = [part for part in item if not _OFFSET.fullmatch(part)]
    if len(numbers) < 2:
        if len(item) == 2 and not numbers:
            return WrittenSpan(names[1], words=names[0])
        return None
    if not names:  # The type is a number too.
        names = item[2:]
    elif not _OFFSET.fullmatch(item[0]):  # The words come first.
        names.reverse()
    words = names[1] if len(names) > 1 else None
    return WrittenSpan(names[0], numbers[0], numbers[1], words)


def _span_from_keys(item: dict[str, Any]) -> WrittenSpan | None:
    keys = tuple(item)

    def first(part: str, value_type: Any) -> Any:
        for key in _keys_for(part, keys):
            if isinstance(item[key], value_type):
                return item[key]
        return None

    start = first("start", str)
    end = first("end", str)
    if start is None:
        inner = _nested_offsets(item)
        if inner:
            outer = {key: value for key, value in item.items() if value not in (inner, [inner], None)}
            return _span_from_keys(inner | outer)
        offsets = first("range", list)
        if offsets:
            if len(offsets) == 1 and isinstance(offsets[0], list):
                offsets = offsets[0]
            start = offsets[0]
            end = offsets[-1]
    if start and end is None:
        length = first("length", str)
        if length:
            end = str(_offset(start) + _offset(length))

    entity_type = first("type", str | list)
    words = first("words", str)
    if entity_type is None and "entity" in item and start is not None:  # Rasa and transformers write the type so.
        entity_type = item["entity"]
        words = item.get("word") or item.get("text")
    if isinstance(entity_type, list):
        entity_type = entity_type[0]
    if not words:
        words = first("name", str) if end is None else None
    is_located = _is_text(words) or (start and end and words is None)
    if not _is_text(entity_type) or not is_located:
        return None

    ids = None
    if isinstance(item.get("ids"), list):
        ids = tuple(filter(_is_text, item["ids"]))
    start = _offset(start) if start else None
    end = _offset(end) if end else None
    return WrittenSpan(entity_type, start, end, words, _has_uncertain_end(keys), ids)


def _nested_offsets(item: dict[str, Any]) -> dict[str, Any] | None:
    """An object within the span that has its start, such as `"position": {"begin": 0, "end": 2}`; or a list of one."""
    for inner in item.values():
        if isinstance(inner, list) and len(inner) == 1:
            inner = inner[0]
        if isinstance(inner, dict) and any(_is_text(inner[key]) for key in _keys_for("start", tuple(inner))):
            return inner
    return None


def _has_uncertain_end(keys: tuple[str, ...]) -> bool:
    end_keys = _keys_for("end", keys) or _keys_for("range", keys)
    uncertain_keys = _keys_for("uncertain end", keys)
    return bool(end_keys and uncertain_keys) and end_keys[0] == uncertain_keys[0]


@lru_cache(maxsize=256)
def _keys_for(part: str, keys: tuple[str, ...]) -> list[str]:
    """Those of an object's `keys` that may hold a `part` of a span, the likeliest first."""
    by_name = {plain_name(key): key for key in keys}
    return [by_name[name] for name in _KEYS[part].split() if name in by_name]


def _offset(written: str) -> int:
    if _OFFSET.fullmatch(written):
        written = written.partition(".")[0]
    return int(written)


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value)


# From written spans to their places in the text.


class _Text:
    """A row's text, in which spans are located. Its cell is a string, or a list of tokens."""

    def __init__(self, cell: str) -> None:
        tokens = values.strings_in(cell)
        self.is_list = tokens is not None
        self.text = cell
        self._tokens = tokens or []
        self._token_starts: list[int] = []
        if tokens is not None:
            self.text, self._token_starts = values.join(tokens)
        # Where each character that takes two UTF-16 units starts, in those units.
        self._pairs = [match.start() + count for count, match in enumerate(_ASTRAL.finditer(self.text))]

    def place(self, span: WrittenSpan, convention: str | None) -> tuple[int, int] | None:
        """The start and end, in characters, to which a span's offsets lead; None if they are not within the text."""
        start = span.start
        end = span.end
        if start is None or end is None:
            return None
        counts_tokens = self.is_list
        if convention:
            counts_tokens = "tokens" in convention
            if "inclusive" in convention:
                end += 1
        if counts_tokens:
            if not self._tokens:
                self._split_at_spaces()
            if not 0 <= start < end <= len(self._tokens):
                return None
            start = self._token_starts[start]
            end = self._token_starts[end - 1] + len(self._tokens[end - 1])
        elif convention == "utf-16":
            if start - 1 in self._pairs or end - 1 in self._pairs:  # It is in the middle of a character.
                return None
            start -= bisect_left(self._pairs, start)
            end -= bisect_left(self._pairs, end)
        if 0 <= start < end <= len(self.text):
            return start, end
        return None

    def words_at(self, span: WrittenSpan, convention: str | None) -> str:
        place = self.place(span, convention)
        if not place:
            return ""
        start, end = place
        return self.text[start:end]

    def depends_on_unit(self, span: WrittenSpan) -> bool:
        """Whether it matters if the offsets count characters or UTF-16 units."""
        return bool(self._pairs) and not self.is_list and self.place(span, None) != self.place(span, "utf-16")

    def covers_whole_words(self, span: WrittenSpan, convention: str | None) -> bool:
        place = self.place(span, convention)
        if not place:
            return False
        start, end = place
        words = self.text[start:end]
        return self._cuts_no_word(start, end) and words == words.strip()

    def places_of_words(self, span: WrittenSpan, likeliest: str | None) -> list[tuple[int, int]]:
        """Where a span with its own words lies. The `likeliest` convention is tried first.

        That is where its offsets lead to the words; else the nearest place that has them; without offsets, every one.
        """
        words = span.words or ""
        for convention in (likeliest, *SPAN_OFFSETS):
            place = self.place(span, convention)
            if not place:
                continue
            start, end = place
            covered = self.text[start:end]
            if _squeezed(covered) == _squeezed(words):
                # Offsets that are one off may take in a space that the span's own words don't have.
                start += max(_leading_spaces(covered) - _leading_spaces(words), 0)
                end -= max(_trailing_spaces(covered) - _trailing_spaces(words), 0)
                return [(start, end)]
        found = [match.span() for match in re.finditer(re.escape(words), self.text)]
        written_start = span.start
        if written_start is None:
            return [place for place in found if self._cuts_no_word(*place)] or found
        if found:
            return [min(found, key=lambda place: abs(place[0] - written_start))]
        # NCBI's corpus respells the quotes in a mention, so it is enough that the letters agree.
        letters = re.findall(r"\w", words)
        place = self.place(span, likeliest)
        if place and letters and letters == re.findall(r"\w", self.words_at(span, likeliest)):
            return [place]
        return []

    def _split_at_spaces(self) -> None:
        words = list(re.finditer(r"\S+", self.text))
        self._tokens = [word[0] for word in words]
        self._token_starts = [word.start() for word in words]

    def _cuts_no_word(self, start: int, end: int) -> bool:
        in_word = word_characters()
        text = self.text
        cuts = (at for at in (start, end) if 0 < at < len(text))
        return not any(in_word[ord(text[at - 1])] and in_word[ord(text[at])] for at in cuts)


_SpanInText = tuple[_Text, WrittenSpan]


def _squeezed(words: str) -> str:
    """Without case and white space. Label Studio writes a line end in a span's words as a backslash and an n."""
    return "".join(words.replace("\\n", "").split()).casefold()


def _leading_spaces(words: str) -> int:
    return len(words) - len(words.lstrip())


def _trailing_spaces(words: str) -> int:
    return len(words) - len(words.rstrip())


def read_spans(cell: str, spans: list[WrittenSpan], rules: SpanRules) -> tuple[str, list[Span]]:
    """A row's text, and its distinct spans."""
    text = _Text(cell)
    convention = rules.offsets or _unit_of_row(text, spans, rules)
    found: dict[tuple[int, int, str], Span] = {}
    for span in spans:
        if rules.is_bare(span):
            place = text.place(span, convention)
            places = [place] if place else []
        else:
            places = text.places_of_words(span, convention)
        if not places and span.words:
            raise UnreadableError(f"the span {span.words[:20]!r} is not in the text")
        if not places:
            raise UnreadableError(f"the span {span.start} to {span.end} is not within the text")
        entity_type = unicodedata.normalize("NFC", span.type)
        for start, end in places:
            kept = found.setdefault((start, end, entity_type), Span(start=start, end=end, type=entity_type))
            if rules.has_ids:
                ids = [*kept.get("ids", ()), *(span.ids or ())]
                kept["ids"] = list(dict.fromkeys(ids))
    return text.text, list(found.values())


def _unit_of_row(text: _Text, spans: list[WrittenSpan], rules: SpanRules) -> str | None:
    """The unit that a row's own spans show, where it matters and the rows that the rules came from didn't settle it."""
    ambiguous = [(text, span) for span in spans if rules.is_bare(span) and text.depends_on_unit(span)]
    if not ambiguous:
        return None
    unit = _unit_shown_by(ambiguous, ())
    if not unit:
        raise UnreadableError("a span follows an emoji or a rare character; give --span-offsets characters or utf-16")
    return unit


def _unit_shown_by(ambiguous: list[_SpanInText], names: Collection[str]) -> str | None:
    """The unit in which the spans are whole words, or `names` that other spans have, if hardly any says otherwise."""

    def evidence(text: _Text, span: WrittenSpan, unit: str) -> tuple[bool, bool]:
        return text.covers_whole_words(span, unit), text.words_at(span, unit) in names

    for_characters = 0
    for_utf16 = 0
    for text, span in ambiguous:
        in_characters = evidence(text, span, "characters")
        in_utf16 = evidence(text, span, "utf-16")
        if in_characters > in_utf16:
            for_characters += 1
        elif in_utf16 > in_characters:
            for_utf16 += 1
    if for_characters > 10 * for_utf16:
        return "characters"
    if for_utf16 > 10 * for_characters:
        return "utf-16"
    return None


# From a sample of rows to a dataset's rules.


def find_span_rules(path: str, rows: list[tuple[str, str]], given: str | None) -> SpanRules:
    """The rules that a sample of texts and labels shows. `given` is --span-offsets.

    Where spans have no words and their convention is uncertain, the error asks for that flag.
    """
    spans: list[_SpanInText] = []
    for cell, label in rows:
        written = written_spans(label)
        if written:
            text = _Text(cell)
            spans += [(text, span) for span in written]
    are_in_text = [span.words in text.text for text, span in spans if span.words]
    trusts_words = 2 * sum(are_in_text) >= len(are_in_text)
    has_ids = any(span.ids is not None for _, span in spans)
    rules = SpanRules(given, trusts_words, has_ids)
    bare = [(text, span) for text, span in spans if rules.is_bare(span)]
    if given or not bare:
        return rules
    return rules._replace(offsets=_find_unit(path, bare))


def _find_unit(path: str, bare: list[_SpanInText]) -> str | None:
    """The unit of spans without words, or None if it doesn't matter. It raises if their convention is uncertain."""
    unit = None
    ambiguous = [(text, span) for text, span in bare if text.depends_on_unit(span)]
    if ambiguous:
        names = {text.words_at(span, None) for text, span in bare if not text.depends_on_unit(span)}
        unit = _unit_shown_by(ambiguous, names - {""})
    rivals = [convention for convention in SPAN_OFFSETS if convention != "utf-16"]
    rival = _better_convention(bare, unit, rivals)
    if rival and ambiguous:
        raise _ask_for_convention(path, ambiguous[0], [rival, *SPAN_OFFSETS])
    if rival:
        raise _ask_for_convention(path, bare[0], [rival, *rivals])
    if ambiguous and not unit:
        hint = "\ndoccano counts UTF-16 units, of which an emoji is two."
        raise _ask_for_convention(path, ambiguous[0], _UNITS, hint)
    return unit


def _better_convention(bare: list[_SpanInText], unit: str | None, rivals: list[str]) -> str | None:
    """The one of the `rivals` in which more spans are whole words than in `unit`, if there is one.

    An inclusive convention also wins a tie, if the spans' keys leave their ends uncertain.
    """

    def whole_spans(convention: str | None) -> int:
        return sum(text.covers_whole_words(span, convention) for text, span in bare)

    first_text, first_span = bare[0]
    in_unit = whole_spans(unit)
    if in_unit == len(bare) and not first_span.has_uncertain_end:
        return None
    counts = {convention: whole_spans(convention) for convention in rivals}

    def merit(convention: str) -> tuple[int, bool, bool]:
        suits_text = ("tokens" in convention) == first_text.is_list
        return counts[convention], "inclusive" in convention, suits_text

    best = max(rivals, key=merit)
    wins_tie = first_span.has_uncertain_end and "inclusive" in best
    if counts[best] > in_unit or (counts[best] == in_unit and wins_tie):
        return best
    return None


def _ask_for_convention(path: str, example: _SpanInText, conventions: Collection[str], hint: str = "") -> InputError:
    text, span = example
    choices = ""
    for convention in dict.fromkeys(conventions):
        words = text.words_at(span, convention)
        if words:
            choices += f"\n  --span-offsets {convention}: {words[:40]!r}"
    return InputError(
        f"The spans of {path} don't hold their own text, and what their offsets count isn't clear.{hint}\n"
        f"Say which is right for {span.start} to {span.end} of {text.text[:60]!r}:{choices}"
    )
