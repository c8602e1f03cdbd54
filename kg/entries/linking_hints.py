"""What labelled spans teach a linker."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class LabelledName(NamedTuple):
    words: str
    id: str
    type: str
    times: int


class DevSpan(NamedTuple):
    words: str  # With its abbreviations spelt out.
    id: str
    type: str


class LinkingHints(NamedTuple):
    """For some types of span, the `kinds` that their entries have; and further `names`, the commonest first.

    `dev` has the spans of each dev text, without the text. The least score of an entry is chosen on them.
    """

    kinds: Mapping[str, Sequence[str]] = {}
    names: Sequence[LabelledName] = ()
    dev: Sequence[Sequence[DevSpan]] = ()
