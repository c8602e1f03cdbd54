"""The step that explains a text's facts and marks, and its command."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from kg import relevance, selecting
from kg.errors import InputError
from kg.fetching import Fetcher
from kg.ragged import Array
from kg.versioned_json import read_versioned
from pipeline.api import open_injector, text_columns
from pipeline.injector.batch import BatchInjector, Choice, narrow
from pipeline.migrations import INJECTION_OF_RUN
from pipeline.results import Explanation
from pipeline.settings import DEFAULT_TOKENIZER, ExplainSettings, InjectionSettings
from pipeline.storage import fs
from pipeline.support import cli, console

_REASONS = {
    relevance.REPEATS_SUBJECT: "only repeats its subject",
    relevance.PARAGRAPH: "the object is a paragraph",
    relevance.UNSUPPORTED: "an everyday word, and nothing in the row supports it",
    selecting.NO_ROOM: "no room within --max-length",
    selecting.SAID_ALREADY: "already given, in another spelling or under another name",
}


class _Mention(NamedTuple):
    start: int
    end: int
    candidates: list[dict[str, Any]]


@cli.command
def main(argv: list[str]) -> None:
    parser = cli.SettingsParser("explain", ExplainSettings, '--store stores/general "李白是哪个朝代的"')
    print(run(parser.settings(argv)).summary)


def run(settings: ExplainSettings) -> Explanation:
    folder, tokenizer, injection = (
        _of_run(settings.run) if settings.run else (None, DEFAULT_TOKENIZER, InjectionSettings())
    )
    if not (folder := settings.store or folder):
        raise InputError(f"{settings.run} was trained without a graph.\nGive one with --store.")
    injection = replace(replace(injection, marks=True), **settings.given(InjectionSettings))
    injector = open_injector(folder, settings.tokenizer or tokenizer, injection)
    texts = (settings.text,) if settings.second is None else (settings.text, settings.second)
    columns = text_columns([texts]).values()
    choice, found = injector.choose(*columns), injector.inject(*columns).columns.get("marks")
    text = choice.texts.codes[:-1].tobytes().decode("utf-32-le")
    spans = zip(choice.mentions.start.tolist(), choice.mentions.end.tolist(), strict=True)
    mentions = [_Mention(start, end, list(_candidates(choice, index))) for index, (start, end) in enumerate(spans)]
    facts = [{"mention": text[start:end], **fact} for start, end, candidates in mentions for fact in candidates]
    marks = [
        {"mention": texts[mark["field"]][mark["start"] : mark["end"]], **mark}
        for mark in (found[0].as_py() if found else [])
    ]
    most = max(settings.show, 1)
    described = [f"{mark['mention']}: {console.listed(mark['kinds']) or 'no shared kind'}" for mark in marks]
    length = choice.kept.sum() + injector.tokenizer.template.size(len(texts))
    total = length + choice.budget.cost[choice.chosen.fact].sum()
    lines = [
        *_about_mentions(injector, choice, text, mentions, most),
        *_listed("Marks", described, most),
        f"\n{len(choice.chosen.fact)} facts kept; {length} tokens of text, {total} with the facts.",
    ]
    return Explanation(None, "\n".join(lines), facts, marks)


def _of_run(folder: str) -> tuple[str | None, str, InjectionSettings]:
    """Its store, its tokenizer and its settings."""
    if not fs.is_file(path := fs.join(folder, "run.json")):
        raise InputError(f"{folder} holds no finished run (run.json is missing).\nCheck --run.")

    def build(fields: dict[str, Any]) -> tuple[str | None, str, InjectionSettings]:
        return fields["store"], folder, InjectionSettings(**fields["injection"])

    return read_versioned(path, fs.read(path), sys.maxsize, build, "Copy the run again.", INJECTION_OF_RUN)


def _about_mentions(
    injector: BatchInjector, choice: Choice, text: str, mentions: list[_Mention], most: int
) -> Iterator[str]:
    cuts = [0, *(cut for mention in mentions for cut in mention[:2]), len(text)]
    parts = [console.printable(text[start:end].replace("\0", "\n")) for start, end in pairwise(cuts)]
    yield "".join(console.highlight(part) if index % 2 else part for index, part in enumerate(parts))
    if not mentions:
        yield "\nNo name of the graph is mentioned."
    assert injector.store and injector.linker
    every = Fetcher(injector.store, follow=injector.settings.select != "first").fetch(choice.names)
    sizes = [np.diff(facts.offsets) for facts in (every, narrow(every, injector.settings), choice.facts)]
    for mention, (start, end, candidates) in enumerate(mentions):
        stored, allowed, listed = (int(by_name[choice.mentions.name[mention]]) for by_name in sizes)
        yield f"\n{console.highlight(console.printable(text[start:end]))} has {stored:,} facts"
        lines = list(map(_line, candidates))
        yield from (console.printable(line) for line in lines[:most])
        notes = {
            "more candidates were dropped; --show lists them": len(lines) - most,
            "facts were offered at the name's first mention": listed * (not lines),
            "left out by --predicates or --exclude-predicates": stored - allowed,
            "not considered: beyond the first facts, or the shortlist of a large entity": allowed - listed,
        }
        yield from (f"  {count:,} {note}" for note, count in notes.items() if count > 0)
    missed = [f"{text[start:end]}: {why}" for start, end, why in injector.linker.passed_over(choice.texts)]
    yield from _listed("Names that didn't link", missed, most)


def _listed(title: str, lines: list[str], most: int) -> Iterator[str]:
    if lines:
        yield f"\n{title}"
    yield from (console.printable(f"  {line}") for line in lines[:most])
    if len(lines) > most:
        yield f"  {len(lines) - most:,} more; --show lists them"


def _candidates(choice: Choice, mention: int) -> Iterator[dict[str, Any]]:
    """Those that were kept, and then the others from the best."""
    of_mention = slice(*choice.candidates.offsets[mention : mention + 2])
    scores, outcomes = choice.candidates.scores[of_mention], choice.chosen.outcomes[of_mention]
    facts: Array = choice.candidates.first[mention] + np.arange(len(scores))
    triples = list(zip(*(part.to_pylist() for part in choice.facts.triples(facts)), strict=True))
    if np.count_nonzero(outcomes == selecting.TAKEN) >= choice.budget.per_entity:
        usual = "the entity has its --facts-per-entity"
    else:
        usual = (
            "the row has its --max-facts"
            if len(choice.chosen.fact) >= choice.budget.per_row
            else _REASONS[selecting.NO_ROOM]
        )
    for index in np.lexsort((-scores, outcomes != selecting.TAKEN)):
        score = float(scores[index] / relevance.FULL_MATCH) if scores[index] > relevance.NEVER else None
        fact = dict(zip(("subject", "predicate", "object"), triples[index], strict=True)) | {"score": score}
        if outcomes[index] == selecting.TAKEN:
            place = np.flatnonzero((choice.chosen.mention == mention) & (choice.chosen.fact == facts[index]))[0] + 1
            yield fact | {"outcome": "kept", "place": int(place), "reason": None}
        else:
            yield fact | {"outcome": "dropped", "place": None, "reason": _REASONS.get(outcomes[index], usual)}


def _line(fact: dict[str, Any]) -> str:
    score = "    -" if fact["score"] is None else f"{fact['score']:5.2f}"
    triple = " | ".join(console.shorten(fact[part], 40) for part in ("subject", "predicate", "object"))
    if fact["place"]:
        return f"  kept #{fact['place']:<2} {score}  {triple}"
    return f"  dropped  {score}  {triple}  ({fact['reason']})"


if __name__ == "__main__":
    sys.exit(main())
