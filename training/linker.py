"""Linking the spans of any tagger, from Python."""

import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from kg.entries.linker import Link, Span
from kg.entries.linking_hints import LinkingHints
from kg.errors import InputError
from pipeline.storage import store_folder
from pipeline.support import cli
from pipeline.support.settings import Kind, PathLike
from training import runs
from training.inference.loaded import span_linker
from training.settings import LinkingSettings
from training.tasks.kind_labels import parse as parse_kind_labels

_TYPE_KEYS = ("type", "label", "entity_group", "entity")  # Where a span's dict may have its type.


class Linker:
    """Ties spans of text to the entries of a store. It needs no torch, and threads may share one.

    `kind_labels` says which kinds stand for which of your types, as {"disease": "DISEASE"}, so that a span gets no near
    name of another type. A tagger's `run` brings that, the names of its labelled spans, and by default its store.
    A span gets no entry that scores below `min_link_score`; 0 gives the best guess, however poor.

    Example:
        linker = Linker("store", kind_labels={"disease": "DISEASE"})
        [entry] = linker.link("She has gout", [(8, 12, "DISEASE")])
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
            self._block_names: Sequence[str] = ()
            hints = LinkingHints()
            if run is not None:
                info = runs.read_run(Path(run), "run")
                hints = runs.read_linking_hints(Path(run), info)
                self._block_names = info.injection.block_names
                if store is None:
                    store = info.store
            if not store:
                raise InputError("A Linker needs a store, or a run that was trained with a graph.")
            self._store = os.fspath(store)
            self._hints = _with_kind_labels(hints, kind_labels)
            self._graph = ""  # The fingerprint of the store in use.
            self.refresh()

    def refresh(self) -> bool:
        """Take up the store's new graph if it was rebuilt, and say whether it was.

        Example:
            if linker.refresh():
                print("Linking to the new graph")
        """
        if store_folder.read_info(self._store).fingerprint == self._graph:
            return False
        store_info = store_folder.read_checked(self._store)
        store = store_folder.open_store(self._store, store_info)
        self._linker = span_linker(store, self._hints, self._block_names, self._least_score)
        self._graph = store.info.fingerprint
        return True

    def link(self, text: str, spans: Iterable[Any]) -> list[Link | None]:
        """Give each span a dict of `name`, `ids` and `score`, or None if no entry is likely to be right.

        A span is (start, end) or (start, end, type), counted in characters; or a dict, as transformers' pipeline gives.

        Example, with a graph that has gout:
            linker.link("She has gout", [(8, 12), (0, 3)])
            # [{"name": "gout", "ids": ["MESH:D006073"], "score": 1.0}, None]
        """
        return self.link_many([text], [spans])[0]

    def link_many(self, texts: Iterable[str], spans: Iterable[Iterable[Any]]) -> list[list[Link | None]]:
        """Do what `link` does for each of many texts and its spans, which is several times as fast.

        Example:
            first, second = linker.link_many(["She has gout", "Asthma"], [[(8, 12)], [(0, 6)]])
        """
        texts = list(texts)
        spans = list(spans)
        if len(texts) != len(spans) or not all(isinstance(text, str) for text in texts):
            raise InputError("Give a string for each list of spans.")
        checked_spans = []
        for text, text_spans in zip(texts, spans, strict=True):
            checked_spans.append([_checked_span(span, text) for span in text_spans])
        # Half a surrogate pair, which UTF-8 can't hold, becomes a question mark.
        encodable_texts = [text.encode(errors="replace").decode() for text in texts]
        return self._linker.link(encodable_texts, checked_spans)


def _with_kind_labels(hints: LinkingHints, kind_labels: Mapping[str, str] | str | None) -> LinkingHints:
    """The hints, with each of the user's kinds added to those of its label."""
    pairs: list[tuple[str, str]] = []
    if isinstance(kind_labels, Mapping):
        pairs = [(str(kind), str(label)) for kind, label in kind_labels.items()]
    elif kind_labels:
        pairs = parse_kind_labels(Kind.hold(kind_labels))
    kinds_by_label = {label: list(kinds) for label, kinds in hints.kinds.items()}
    for kind, label in pairs:
        kinds_by_label.setdefault(label, []).append(kind)
    return hints._replace(kinds=kinds_by_label)


def _checked_span(span: Any, text: str) -> Span:
    try:
        if isinstance(span, Mapping):
            start = span["start"]
            end = span["end"]
            types = [span[key] for key in _TYPE_KEYS if key in span]
        else:
            start, end, *types = span
        start = operator.index(start)
        end = operator.index(end)
    except (TypeError, ValueError, KeyError):
        raise InputError(f"A span is (start, end), (start, end, type) or a dict of those, not {span!r:.60}.") from None
    if not 0 <= start < end <= len(text):
        raise InputError(f"The span {start} to {end} is not within the {len(text):,} characters of {text!r:.60}.")
    if not types or types[0] is None:
        return start, end, None
    return start, end, str(types[0])
