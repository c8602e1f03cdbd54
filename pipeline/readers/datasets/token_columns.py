"""Where a row is one token: which column has the token, and which has its tag."""

import re
from dataclasses import replace
from itertools import pairwise

from kg.errors import InputError
from kg.support import console
from pipeline.readers.datasets import columns
from pipeline.readers.datasets.ner_tags import TAG
from pipeline.readers.datasets.sample import Sample
from pipeline.readers.headers import plain_name

_TOKEN_NAMES = ("token", "tokens", "word", "words", "form", "char", "text", "字", "词")
_TYPED = re.compile(r"[BIMS][-_].+|.+[-_][BI]")


def is_header(cells: list[str]) -> bool:
    return bool(cells[1:]) and plain_name(cells[0]) in _TOKEN_NAMES and columns.is_name(cells[-1])


def tag_columns(rows: list[list[str]]) -> list[int]:
    """Those that hold entities' tags, the likeliest last. The rows are equally wide."""
    found = []
    for at, column in enumerate(zip(*rows, strict=True)):
        tags = [cell for cell in column if TAG.fullmatch(cell)]
        # Class labels such as S, M and L look like tags too, but never like O or I-LOC.
        are_real = any(tag == "O" or tag[:2] in ("I-", "I_", "M-", "M_") for tag in set(tags))
        is_typed = any(map(_TYPED.fullmatch, set(tags)))
        # Bare types, such as PER beside O, show only by how many short words have the O.
        are_bare = 2 * tags.count("O") > len(rows) > 5 and sum(len(row[at - 1]) for row in rows) < 10 * len(rows)
        are_tags = are_bare or (are_real and len(tags) > max(1, 0.8 * len(rows)))
        if are_tags and (is_typed or at == len(rows[0]) - 1) and len(rows[0]) > 1:
            # Parts of speech and places in a word have no O, and chunks have noun phrases.
            are_entities = "O" in tags and not {"B-NP", "I-NP"} & set(tags)
            found.append((are_entities, are_entities * (len(rows) - tags.count("O")), at))
    found.sort()
    return [at for _, tagged, at in found[:-1] if tagged] + [at for _, _, at in found[-1:]]


def token_and_tag(sample: Sample, rows: list[list[str]]) -> tuple[int, int]:
    """As --columns says. Else the tags are those that mark the most, as the outer ones of nested entities do."""
    width = len(rows[0]) if rows else 0
    if width < 2:
        raise InputError(f"{sample.table.path} has no rows of a token and its tag.\nCheck --layout.")
    given = {role: at for at, role in columns.given_roles(replace(sample, narrowed_to=width)).items()}
    *others, tag = [given["label"]] if "label" in given else tag_columns(rows) or [width - 1]
    if others:
        console.warn(
            f"{sample.table.path} has tags in more than one column, and those of column {tag + 1} are read.\n"
            f"To read others, add for example: --columns label={others[-1] + 1}"
        )
    return given.get("text_a", token_column(rows, sample.names, tag)), tag


def token_column(rows: list[list[str]], names: tuple[str, ...], tag: int) -> int:
    """By its name; else the first that neither numbers the tokens nor names their sentence."""
    plain = list(map(plain_name, names))
    named = [plain.index(name) for name in _TOKEN_NAMES if name in plain]
    words = [
        at for at in range(tag) or range(1, len(rows[0])) if 2 * sum(row[at].isdecimal() for row in rows) <= len(rows)
    ]
    changing = [at for at in words if 2 * sum(a[at] != b[at] != "" for a, b in pairwise(rows)) >= len(rows) - 1]
    return [*named, *changing, *words, int(tag == 0)][0]
