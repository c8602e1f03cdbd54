"""NER rows that are tokens with a tag each."""

import re
import unicodedata
from functools import lru_cache

from pipeline.readers.datasets.spans import Span
from pipeline.readers.datasets.values import join, strings_in
from pipeline.readers.formats.syntax import UnreadableError

# A type may have spaces in it, but what follows one is no other tag.
TAG = re.compile(r"O|([BIMESLU])(?:[-_](\S+(?: (?!O\b|[BIMESLU][-_])\S+)*))?|(\S+)[-_]([BIMES])")
# The places in an entity that `split_tag` gives.
OPENING = ("B", "S", "U")
CLOSING = ("E", "S", "L", "U")
BARE = ""  # The tag is only a type, such as LOC.
NO_TAG = "?"
_BARE_TYPE = re.compile(r"[^\W\d][\w./-]*")
_UNTYPED = "ENTITY"
_CHARACTERS_TRIED = 2000


def items_of(cell: str) -> list[str]:
    """A cell's tokens or tags, which are in a list or between spaces.

    `[ 1 9 ]` is four characters, though numpy prints lists so.
    """
    if not re.fullmatch(r"\[( \S)+", cell):
        listed = strings_in(cell)
        if listed is not None:
            return listed
    return re.split("[ \x02]+", cell.strip(" "))


def looks_tagged(label: str) -> bool:
    """Whether a label is a sequence of tags."""
    start = label[:_CHARACTERS_TRIED]
    whole_tags = start
    if len(label) > _CHARACTERS_TRIED:
        whole_tags = start.rpartition(" ")[0]
    tags = re.findall(r"""[^\s\x02\[\],"']+""", whole_tags)
    if len(tags) > 1 and label.startswith("[") and re.search(r"\w \w", start):  # A type has a space in it.
        tags = strings_in(label) or tags
    if len(tags) < 2 or not any(tag == "O" or len(tag) > 2 for tag in tags):
        return False
    are_bare = tags.count("O") > 1 and all(map(_BARE_TYPE.fullmatch, tags))
    return are_bare or all(map(TAG.fullmatch, tags))


def has_numbered_tags(text: str, label: str) -> bool:
    """Whether the label has a number for each token."""
    tags = items_of(label)
    return len(tags) > 1 and all(map(str.isdecimal, tags)) and len(tags) in (len(items_of(text)), len(text))


def read_tagged(text: str, tags: list[str]) -> tuple[str, list[Span] | None]:
    """A row's tokens joined into a text, and the spans that its tags mark. Without tags, it is unlabelled."""
    tokens = items_of(text)
    if not tags:
        # With no tags to count by, only single characters between spaces are surely tokens, and not plain text.
        if strings_in(text) or all(len(token) == 1 for token in tokens):
            text, _ = join(tokens)
        return text, None
    if len(tokens) != len(tags):
        if len(text) != len(tags):
            raise UnreadableError(f"{len(tokens)} tokens but {len(tags)} tags")
        tokens = list(text)
    text, starts = join(tokens)
    spans: list[Span] = []
    open_type = None
    for token, start, tag in zip(tokens, starts, tags, strict=True):
        if tag == "O":
            open_type = None
            continue
        place, entity_type = split_tag(tag)
        if place == NO_TAG or (place == BARE and not _are_bare(tags)):
            raise UnreadableError(f"{tag[:20]!r} is not a tag such as O, B-LOC or I-LOC")
        if entity_type:
            if place in OPENING or entity_type != open_type:
                spans.append({"start": start, "end": start, "type": entity_type})
            spans[-1]["end"] = start + len(token)
        open_type = None if place in CLOSING else entity_type
    return text, spans


def _are_bare(tags: list[str]) -> bool:
    return all(split_tag(tag)[0] in (BARE, "O") for tag in tags)


@lru_cache(maxsize=4096)
def split_tag(tag: str) -> tuple[str, str | None]:
    """A tag's place in its entity, and the entity's type: `B-LOC` and `LOC-B` give `B` and `LOC`."""
    match = TAG.fullmatch(tag)
    if not match:
        place = BARE if _BARE_TYPE.fullmatch(tag) else NO_TAG
        return place, tag
    entity_type = unicodedata.normalize("NFC", match[2] or match[3] or _UNTYPED)
    if "O" in (tag, entity_type):
        return "O", None
    return match[1] or match[4], entity_type
