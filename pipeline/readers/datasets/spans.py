"""NER rows that are a text with a list of spans, as any annotation tool writes them."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple, NotRequired, TypedDict

from kg.errors import InputError
from kg.scripts import word_characters
from pipeline.readers.datasets import values
from pipeline.readers.formats.syntax import UnreadableError
from pipeline.readers.headers import plain_name
from pipeline.settings import SPAN_OFFSETS

# What each key of a span says. Within a part, an earlier name wins.
_KEYS = {
    "start": "start startoffset startidx startindex startpos startposition startchar charstart begin beginoffset "
    "offset from tokenstart starttoken",
    "end": "end endoffset endidx endindex endpos endposition endchar charend stop to tokenend endtoken",
    "range": "span pos position offset offsets charspan range index indices",
    "length": "length len",
    "type": "type label labels entitytype labeltype entitygroup tag category class obj",
    "words": "text word mention entity entitytext entityname span surface",
    "name": "name value",
    "doubt": "endidx tokenend index indices",  # Tools disagree on whether these ends are inclusive.
}
_ASTRAL = re.compile("[\U00010000-\U0010ffff]")  # Emoji and rare Han characters, which UTF-16 counts as two.
_OFFSET = re.compile(r"\d+(\.0*)?")  # pandas writes 5.0 in a column that has a missing value.
_STRIPS = (str.lstrip, str.rstrip)
_UNITS = ("characters", "utf-16")


class Span(TypedDict):
    start: int
    end: int
    type: str
    ids: NotRequired[list[str]]


class Written(NamedTuple):
    """A span as the file has it, with any of its offsets and its own words."""

    type: str
    start: int | None = None
    end: int | None = None
    words: str | None = None
    doubtful: bool = False
    ids: tuple[str, ...] | None = None  # Of the entries that it names.


class SpanRules(NamedTuple):
    offsets: str | None = None  # One of `SPAN_OFFSETS`. None is tokens for a list of them, and else characters.
    trusts_words: bool = True  # Not where that key holds something else, such as the entity's id.
    has_ids: bool = False  # Whether the shards' spans have the field `ids`.

    def is_bare(self, span: Written) -> bool:
        """Whether only its offsets say where the span is."""
        return span.end is not None and not (span.words and self.trusts_words)


def written_spans(label: str) -> list[Written] | None:
    """None if the label is no list of spans."""
    value = None if label.startswith('["') else values.unwrap(values.parse(label))
    if isinstance(value, dict):
        found = list(_in_mapping(value))
    elif isinstance(value, list):
        found = list(map(_written, value))
    else:
        return None
    return None if None in found else [span for span in found if span]


def read_spans(cell: str, spans: list[Written], rules: SpanRules) -> tuple[str, list[Span]]:
    text, found, way = _Text(cell), dict[tuple[int, int, str], Span](), rules.offsets
    # The rows that the rules were found from had no such span, so this row must speak for itself.
    disputed = [(text, span) for span in spans if not way and rules.is_bare(span) and text.is_disputed(span)]
    if disputed and not (way := _unit_shown_by(disputed, ())):
        raise UnreadableError("a span follows an emoji or a rare character; give --span-offsets characters or utf-16")
    for span in spans:
        if rules.is_bare(span):
            places = [place] if (place := text.place(span, way)) else []
        else:
            places = text.places_of_words(span, way)
        if not places:
            problem = f"{span.words[:20]!r} is not in" if span.words else f"{span.start} to {span.end} is not within"
            raise UnreadableError(f"the span {problem} the text")
        for start, end in places:
            kind = unicodedata.normalize("NFC", span.type)
            kept = found.setdefault((start, end, kind), Span(start=start, end=end, type=kind))
            if rules.has_ids:
                kept["ids"] = list(dict.fromkeys([*kept.get("ids", ()), *(span.ids or ())]))
    return text.text, list(found.values())


def find_rules(path: str, rows: list[tuple[str, str]], given: str | None) -> SpanRules:
    """From a sample of texts and labels. Where spans have no words and their offsets are in doubt, it asks."""
    listed = ((_Text(cell), found) for cell, label in rows if (found := written_spans(label)))
    spans = [(text, span) for text, found in listed for span in found]
    worded = [span.words in text.text for text, span in spans if span.words]
    rules = SpanRules(given, 2 * sum(worded) >= len(worded), any(span.ids is not None for _, span in spans))
    bare = [(text, span) for text, span in spans if rules.is_bare(span)]
    if given or not bare:
        return rules
    if disputed := [(text, span) for text, span in bare if text.is_disputed(span)]:
        names = {text.words_at(span, None) for text, span in bare if not text.is_disputed(span)} - {""}
        rules = rules._replace(offsets=_unit_shown_by(disputed, names))
    fitting, is_doubtful = sum(text.fits(span, rules.offsets) for text, span in bare), bare[0][1].doubtful
    if fitting < len(bare) or is_doubtful:
        others, is_list = [way for way in SPAN_OFFSETS if way != "utf-16"], bare[0][0].is_list
        fits = {way: sum(text.fits(span, way) for text, span in bare) for way in others}
        best = max(others, key=lambda way: (fits[way], "inclusive" in way, ("tokens" in way) == is_list))
        if fits[best] > fitting or (fits[best] == fitting and is_doubtful and "inclusive" in best):
            raise _question(path, *(disputed or bare)[0], [best, *(SPAN_OFFSETS if disputed else others)])
    if disputed and not rules.offsets:
        raise _question(path, *disputed[0], _UNITS, "\ndoccano counts UTF-16 units, of which an emoji is two.")
    return rules


def _unit_shown_by(disputed: list[tuple["_Text", Written]], names: Collection[str]) -> str | None:
    """The unit in which the spans are whole words, or `names` that other spans have, if hardly any says otherwise."""
    merits = [[(text.fits(span, way), text.words_at(span, way) in names) for way in _UNITS] for text, span in disputed]
    for_characters, for_utf16 = sum(a > b for a, b in merits), sum(b > a for a, b in merits)
    return _UNITS[0] if for_characters > 10 * for_utf16 else _UNITS[1] if for_utf16 > 10 * for_characters else None


def _question(path: str, text: "_Text", span: Written, ways: Collection[str], hint: str = "") -> InputError:
    shown = (f"\n  --span-offsets {way}: {words[:40]!r}" for way in ways if (words := text.words_at(span, way)))
    return InputError(
        f"The spans of {path} don't hold their own text, and what their offsets count isn't clear.{hint}\n"
        f"Say which is right for {span.start} to {span.end} of {text.text[:60]!r}:{''.join(dict.fromkeys(shown))}"
    )


class _Text:
    def __init__(self, cell: str) -> None:
        tokens = values.strings_in(cell)
        self.is_list, self._tokens = tokens is not None, tokens or []
        self.text, self._starts = (cell, []) if tokens is None else values.join(tokens)
        # Where each character that takes two UTF-16 units starts, in those units.
        self._pairs = [match.start() + count for count, match in enumerate(_ASTRAL.finditer(self.text))]

    def place(self, span: Written, way: str | None) -> tuple[int, int] | None:
        if span.start is None or span.end is None:
            return None
        start, end = span.start, span.end + ("inclusive" in (way or ""))
        if "tokens" in way if way else self.is_list:
            if not self._tokens:
                words = list(re.finditer(r"\S+", self.text))
                self._tokens, self._starts = [word[0] for word in words], [word.start() for word in words]
            if not 0 <= start < end <= len(self._tokens):
                return None
            start, end = self._starts[start], self._starts[end - 1] + len(self._tokens[end - 1])
        elif way == "utf-16":
            if start - 1 in self._pairs or end - 1 in self._pairs:  # In the middle of a character.
                return None
            start, end = start - bisect_left(self._pairs, start), end - bisect_left(self._pairs, end)
        return (start, end) if 0 <= start < end <= len(self.text) else None

    def words_at(self, span: Written, way: str | None) -> str:
        return self.text[slice(*place)] if (place := self.place(span, way)) else ""

    def is_disputed(self, span: Written) -> bool:
        """Whether it matters if the offsets count characters or UTF-16 units."""
        return bool(self._pairs) and not self.is_list and self.place(span, None) != self.place(span, "utf-16")

    def fits(self, span: Written, way: str | None) -> bool:
        place = self.place(span, way)
        return place is not None and self._is_whole(*place) and (words := self.text[slice(*place)]) == words.strip()

    def places_of_words(self, span: Written, first_way: str | None) -> list[tuple[int, int]]:
        """Where the offsets lead to the words; else the nearest place that has them; without offsets, every one."""
        words = span.words or ""
        for way in (first_way, *SPAN_OFFSETS):
            if (place := self.place(span, way)) and _squeezed(there := self.text[slice(*place)]) == _squeezed(words):
                # Offsets that are one off may take in a space that the span's own words don't have.
                lead, trail = (max(len(there) - len(cut(there)) - len(words) + len(cut(words)), 0) for cut in _STRIPS)
                return [(place[0] + lead, place[1] - trail)]
        found = [match.span() for match in re.finditer(re.escape(words), self.text)]
        if (start := span.start) is None:
            return [place for place in found if self._is_whole(*place)] or found
        if not found and (place := self.place(span, first_way)):  # NCBI's corpus respells the quotes in a mention.
            return [place] if re.findall(r"\w", self.text[slice(*place)]) == re.findall(r"\w", words) != [] else []
        return sorted(found, key=lambda place: abs(place[0] - start))[:1]

    def _is_whole(self, start: int, end: int) -> bool:
        in_word, text = word_characters(), self.text
        cuts = (at for at in (start, end) if 0 < at < len(text))
        return not any(in_word[ord(text[at - 1])] and in_word[ord(text[at])] for at in cuts)


def _squeezed(words: str) -> str:
    """Label Studio writes a line end in a span's words as a backslash and an n."""
    return "".join(words.replace("\\n", "").split()).casefold()


def _written(item: Any) -> Written | None:
    with suppress(ValueError, TypeError, LookupError):
        if isinstance(item, dict):
            return _from_keys(item)
        if isinstance(item, list):
            numbers = [_offset(part) for part in item if _OFFSET.fullmatch(part)] if all(map(_is_text, item)) else [0]
            names = [part for part in item if _is_text(part) and not _OFFSET.fullmatch(part)]
            if len(numbers) > 1:  # Start, end and type, then perhaps the words; or the words, and then those.
                names = names[::-1] if len(names) > 1 and not _OFFSET.fullmatch(item[0]) else names or item[2:]
                return Written(names[0], numbers[0], numbers[1], names[1] if len(names) > 1 else None)
            return Written(names[1], words=names[0]) if len(item) == 2 and not numbers else None
    return None


def _from_keys(item: dict[str, Any]) -> Written | None:
    def first(part: str, kind: Any) -> Any:
        return next((item[key] for key in _keys_for(part, tuple(item)) if isinstance(item[key], kind)), None)

    start, end, kind, words = first("start", str), first("end", str), first("type", str | list), first("words", str)
    if start is None and (inner := _nested_offsets(item)):
        return _from_keys(inner | {key: value for key, value in item.items() if value not in (inner, [inner], None)})
    if start is None and (both := first("range", list)):
        both = both[0] if len(both) == 1 and isinstance(both[0], list) else both
        start, end = both[0], both[-1]
    if start and end is None and (length := first("length", str)):
        end = str(_offset(start) + _offset(length))
    if kind is None and "entity" in item and start is not None:  # As Rasa and transformers write the type.
        kind, words = item["entity"], item.get("word") or item.get("text")
    kind, words = kind[0] if isinstance(kind, list) else kind, words or (first("name", str) if end is None else None)
    if not _is_text(kind) or not (_is_text(words) or (start and end and words is None)):
        return None
    keys = tuple(item)
    doubtful = (_keys_for("end", keys) or _keys_for("range", keys) or [""])[:1] == _keys_for("doubt", keys)[:1]
    ids = tuple(filter(_is_text, item["ids"])) if isinstance(item.get("ids"), list) else None
    return Written(kind, _offset(start) if start else None, _offset(end) if end else None, words, doubtful, ids)


def _nested_offsets(item: dict[str, Any]) -> dict[str, Any] | None:
    """An object within the span that has its start, such as `"position": {"begin": 0, "end": 2}`; or a list of one."""
    for value in item.values():
        inner = value[0] if isinstance(value, list) and len(value) == 1 else value
        if isinstance(inner, dict) and any(_is_text(inner[key]) for key in _keys_for("start", tuple(inner))):
            return inner
    return None


def _offset(written: str) -> int:
    return int(written.partition(".")[0] if _OFFSET.fullmatch(written) else written)


def _in_mapping(value: dict[str, Any]) -> Iterator[Written | None]:
    """One span; a list for each key, as Hugging Face stores spans; or each type's words, their places, or both."""
    if _keys_for("type", tuple(value)) and any(_keys_for(part, tuple(value)) for part in ("start", "words")):
        columns = all(isinstance(column, list) for column in value.values())
        rows = (dict(zip(value, row, strict=False)) for row in zip(*value.values(), strict=False))
        yield from map(_written, rows if columns else [value])
        return
    for kind, spans in value.items():
        if isinstance(spans, dict) and all(isinstance(places, list) for places in spans.values()):
            yield from (_from_range(kind, place, words) for words, places in spans.items() for place in places)
        elif isinstance(spans, list):
            yield from (Written(kind, words=one) if _is_text(one) else _from_range(kind, one, None) for one in spans)
        elif spans is not None:
            yield None


def _from_range(kind: str, place: Any, words: str | None) -> Written | None:
    return _written({"type": kind, "span": place, "text": words})


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value)


@lru_cache(maxsize=256)
def _keys_for(part: str, keys: tuple[str, ...]) -> list[str]:
    by_name = {plain_name(key): key for key in keys}
    return [by_name[name] for name in _KEYS[part].split() if name in by_name]
