"""Linking the spans of any tagger."""

import operator
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from kg.entries.linker import Link, Span
from kg.entries.linking_hints import LinkingHints
from kg.errors import InputError
from pipeline.storage import store_folder
from pipeline.support import cli
from pipeline.support.settings import Kind, PathLike
from training import runs
from training.inference import loaded
from training.settings import LinkingSettings
from training.tasks.kind_labels import parse as parse_kind_labels

_TYPE_KEYS = ("type", "label", "entity_group", "entity")


class Linker:
    """Ties spans of text to the entries of a store. It needs no torch, and threads may share one.

    `kind_labels` says which kinds stand for which of your types, as {"disease": "DISEASE"}, so that a span gets no near
    name of another type. A tagger's `run` brings that, the names of its labelled spans, and by default its store.
    A span gets no entry that scores below `min_link_score`; 0 gives the best guess, however poor.
    """

    def __init__(
        self,
        store: PathLike | None = None,
        run: PathLike | None = None,
        kind_labels: Mapping[str, str] | str | None = None,
        min_link_score: float | None = None,
    ) -> None:
        with cli.as_our_errors():
            self._least_score = LinkingSettings(min_link_score=min_link_score).min_link_score
            info = None if run is None else runs.read_run(Path(run), "run")
            if not (folder := os.fspath(store) if store is not None else info and info.store):
                raise InputError("A Linker needs a store, or a run that was trained with a graph.")
            lessons = runs.read_linking_hints(Path(run), info) if run and info else LinkingHints()
            kinds = {label: list(known) for label, known in lessons.kinds.items()}
            for kind, label in _pairs_in(kind_labels):
                kinds.setdefault(label, []).append(kind)
            self._folder, self._lessons = folder, lessons._replace(kinds=kinds)
            self._blocked, self._graph = info.injection.block_names if info else (), ""
            self.refresh()

    def refresh(self) -> bool:
        """Take up the store's new graph if it was rebuilt, and say whether it was."""
        if store_folder.read_info(self._folder).fingerprint == self._graph:
            return False
        store = store_folder.open_store(self._folder, store_folder.read_checked(self._folder))
        self._linker = loaded.of_store(store, self._lessons, self._blocked, self._least_score)
        self._graph = store.info.fingerprint
        return True

    def link(self, text: str, spans: Iterable[Any]) -> list[Link | None]:
        """For each span: a dict of `name`, `ids` and `score`, or None if no entry is likely to be right.

        A span is (start, end) or (start, end, type), counted in characters; or a dict, as transformers' pipeline gives.
        """
        return self.link_many([text], [spans])[0]

    def link_many(self, texts: Iterable[str], spans: Iterable[Iterable[Any]]) -> list[list[Link | None]]:
        """As `link`, for each of many texts and its spans, which is several times as fast."""
        texts, spans = list(texts), list(spans)
        if len(texts) != len(spans) or not all(isinstance(text, str) for text in texts):
            raise InputError("Give a string for each list of spans.")
        checked = [[_checked(span, text) for span in of_text] for text, of_text in zip(texts, spans, strict=True)]
        return self._linker.link([text.encode(errors="replace").decode() for text in texts], checked)


def _pairs_in(given: Mapping[str, str] | str | None) -> list[tuple[str, str]]:
    if isinstance(given, Mapping):
        return [(str(kind), str(label)) for kind, label in given.items()]
    return parse_kind_labels(Kind.hold(given)) if given else []


def _checked(span: Any, text: str) -> Span:
    try:
        if isinstance(span, Mapping):
            start, end, *types = span["start"], span["end"], *(span[key] for key in _TYPE_KEYS if key in span)
        else:
            start, end, *types = span
        start, end = operator.index(start), operator.index(end)
    except (TypeError, ValueError, KeyError):
        raise InputError(f"A span is (start, end), (start, end, type) or a dict of those, not {span!r:.60}.") from None
    if not 0 <= start < end <= len(text):
        raise InputError(f"The span {start} to {end} is not within the {len(text):,} characters of {text!r:.60}.")
    return start, end, str(types[0]) if types and types[0] is not None else None
