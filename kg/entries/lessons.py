"""What labelled spans teach a linker."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class LabelledName(NamedTuple):
    words: str
    id: str
    type: str
    times: int


class Lessons(NamedTuple):
    """For some types of span, the `kinds` that their entries have; and further `names`, the commonest first."""

    kinds: Mapping[str, Sequence[str]] = {}
    names: Sequence[LabelledName] = ()
