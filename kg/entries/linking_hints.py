"""What labelled spans teach a linker."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class LabelledName(NamedTuple):
    """Some words that were labelled with an id and a type, and how many times."""

    words: str
    id: str
    type: str
    times: int


class DevSpan(NamedTuple):
    """A labelled span of the dev split. Its `words` have their abbreviations spelt out."""

    words: str
    id: str
    type: str


class LinkingHints(NamedTuple):
    """For some types of span, the `kinds` that their entries have; and further `names`, the commonest first.

    `dev` has the spans of each dev text, without the text. The least score of an entry is chosen on them.
    """

    kinds: Mapping[str, Sequence[str]] = {}
    names: Sequence[LabelledName] = ()
    dev: Sequence[Sequence[DevSpan]] = ()
