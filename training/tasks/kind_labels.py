"""--kind-labels: the user's own word on which of the graph's kinds stands for which label."""

import re
import shlex

from kg.errors import InputError
from pipeline.support import console

Commonest = list[tuple[str, int]]  # The kinds that the rows' names have, with their counts.
_PAIR = re.compile(r"\s*(.+?)\s*=\s*([^,，=]*[^\s,，=])\s*(?:[,，]\s*|$)")  # A kind may hold a comma.
_SUGGESTED = 6


def parse(text: str) -> list[tuple[str, str]]:
    pairs = list(_PAIR.finditer(text))
    if not pairs or "".join(pair[0] for pair in pairs) != text:
        raise InputError(f"--kind-labels is {text!r}, but must be pairs such as disease=Disease,chemical=Chemical.")
    return [(pair[1], pair[2]) for pair in pairs]


def labels_of(text: str | None) -> set[str]:
    return {label for _, label in parse(text)} if text else set()


def resolve(text: str, commonest: Commonest, seen: set[str]) -> dict[str, str]:
    """Each kind in full, with its label, in the order given. `seen` has every kind of the rows, bare predicates too."""
    labels: dict[str, str] = {}
    for written, label in parse(text):
        kinds = [kind for kind, _ in commonest if object_of(kind).casefold() == written.casefold()]
        if written in seen or ": " in written:
            kinds = [written]
        if not kinds:
            raise InputError(
                f"--kind-labels has {written}, but no name in these rows is of that kind.\n{advice(commonest)}\n"
                "If only other texts have such names, write the kind in full, as predicate: object."
            )
        if kinds[0] not in seen:
            console.warn(f"No name in these rows is of the kind {written}. Check its spelling.")
        labels |= {kind: label for kind in kinds if kind not in labels}
    return labels


def advice(commonest: Commonest) -> str:
    """The commonest kinds, as a flag to copy."""
    if not commonest:
        return f"No name in them has a kind. See what the graph finds with {console.command('explain')}."
    shown, objects = commonest[:_SUGGESTED], [object_of(kind) for kind, _ in commonest]
    counts = ", ".join(f"{kind} ({count:,})" for kind, count in shown)
    pairs = (
        f"{name if objects.count(name) == 1 else kind}={re.sub('[,，=]', '', name)}"
        for (kind, _), name in zip(shown, objects, strict=False)
    )
    flag = f"--kind-labels {shlex.quote(','.join(pairs))}"
    return f"Their names' commonest kinds are {counts}.\nKeep those that you want: {flag}"


def object_of(kind: str) -> str:
    return kind.partition(": ")[2]
