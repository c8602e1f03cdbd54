"""--kind-labels: the user's own word on which of the graph's kinds stands for which label."""

import re
import shlex

from kg.errors import InputError
from pipeline.support import console

Commonest = list[tuple[str, int]]  # The kinds that the rows' names have, with their counts.
_PAIR = re.compile(r"\s*(.+?)\s*=\s*([^,，=]*[^\s,，=])\s*(?:[,，]\s*|$)")  # A kind may hold a comma.
_SUGGESTED = 6


def parse(text: str) -> list[tuple[str, str]]:
    """The flag's pairs of a kind, as it is written, and a label."""
    pairs = list(_PAIR.finditer(text))
    if not pairs or "".join(pair[0] for pair in pairs) != text:
        raise InputError(f"--kind-labels is {text!r}, but must be pairs such as disease=Disease,chemical=Chemical.")
    return [(pair[1], pair[2]) for pair in pairs]


def labels_of(text: str | None) -> set[str]:
    if not text:
        return set()
    return {label for _, label in parse(text)}


def resolve(text: str, commonest: Commonest, seen: set[str]) -> dict[str, str]:
    """Each kind in full, with its label, in the order given. `seen` has every kind of the rows, bare predicates too."""
    labels: dict[str, str] = {}
    for written, label in parse(text):
        if written in seen or ": " in written:
            kinds = [written]
        else:
            kinds = [kind for kind, _ in commonest if object_of(kind).casefold() == written.casefold()]
        if not kinds:
            raise InputError(
                f"--kind-labels has {written}, but no name in these rows is of that kind.\n{advice(commonest)}\n"
                "If only other texts have such names, write the kind in full, as predicate: object."
            )
        if kinds[0] not in seen:
            console.warn(f"No name in these rows is of the kind {written}. Check its spelling.")
        for kind in kinds:
            labels.setdefault(kind, label)
    for label in list(labels.values()):  # The new names that `count` lists have their labels as their types.
        if f"type: {label}" in seen:
            labels.setdefault(f"type: {label}", label)
    return labels


def advice(commonest: Commonest) -> str:
    """The commonest kinds, as a flag to copy."""
    if not commonest:
        return f"No name in them has a kind. See what the graph finds with {console.command('explain')}."
    shown = commonest[:_SUGGESTED]
    counts = ", ".join(f"{kind} ({count:,})" for kind, count in shown)
    objects = [object_of(kind) for kind, _ in commonest]
    pairs = []
    for kind, _ in shown:
        name = object_of(kind)
        written = name if objects.count(name) == 1 else kind
        label = re.sub("[,，=]", "", name)
        pairs.append(f"{written}={label}")
    flag = f"--kind-labels {shlex.quote(','.join(pairs))}"
    return f"Their names' commonest kinds are {counts}.\nKeep those that you want: {flag}"


def object_of(kind: str) -> str:
    """The object of a kind that is written `predicate: object`. It is empty for a bare predicate."""
    return kind.partition(": ")[2]
