"""The step that explains a text's facts and marks, and its command."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from kg import relevance, selecting
from kg.errors import InputError
from kg.fetching import Fetcher
from kg.ragged import Array
from kg.versioned_json import read_versioned
from pipeline.api import open_injector, text_columns
from pipeline.injector.batch import BatchInjector, Choice, with_allowed_predicates
from pipeline.migrations import INJECTION_OF_RUN
from pipeline.reporting.links import links_shown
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
    """A mention's place in the row's text, and a dict for each fact that it could have got."""

    start: int
    end: int
    candidates: list[dict[str, Any]]


class _Defaults(NamedTuple):
    """What is used where no flag says otherwise."""

    store: str | None
    tokenizer: str
    injection: InjectionSettings


@cli.command
def main(argv: list[str]) -> None:
    parser = cli.SettingsParser("explain", ExplainSettings, '--store stores/general "李白是哪个朝代的"')
    print(run(parser.settings(argv)).summary)


def run(settings: ExplainSettings) -> Explanation:
    injector = _injector_for(settings)
    texts = [settings.text]
    if settings.second is not None:
        texts.append(settings.second)
    columns = text_columns([tuple(texts)])
    choice = injector.choose(*columns.values())
    injected = injector.inject(*columns.values()).columns
    marks = _marks(injected, texts)
    links = []
    if "links" in injected:
        [links] = links_shown(pa.record_batch(columns | injected))
    # Mentions are placed in the whole row, in which a NUL ends each text.
    row_text = choice.texts.codes[:-1].tobytes().decode("utf-32-le")
    mentions = _mentions(choice)
    facts = []
    for mention in mentions:
        words = row_text[mention.start : mention.end]
        facts += [{"mention": words, **candidate} for candidate in mention.candidates]

    most = max(settings.show, 1)
    assert injector.finder
    unlinked = [f"{row_text[start:end]}: {why}" for start, end, why in injector.finder.passed_over(choice.texts)]
    marked = [f"{mark['mention']}: {console.listed(mark['kinds']) or 'no shared kind'}" for mark in marks]
    text_tokens = choice.kept.sum() + injector.tokenizer.template.size(len(texts))
    all_tokens = text_tokens + choice.budget.cost[choice.chosen.fact].sum()
    lines = [
        _highlighted(row_text, mentions),
        *_describe_mentions(injector, choice, row_text, mentions, most),
        *_section("Names that didn't link", unlinked, most),
        *_section("Marks", marked, most),
        *_section("Links between the two texts", [link["text"] for link in links], most),
        f"\n{len(choice.chosen.fact)} facts kept; {text_tokens} tokens of text, {all_tokens} with the facts.",
    ]
    return Explanation(None, "\n".join(lines), facts, marks, links)


def _injector_for(settings: ExplainSettings) -> BatchInjector:
    defaults = _Defaults(None, DEFAULT_TOKENIZER, InjectionSettings())
    if settings.run:
        defaults = _defaults_of_run(settings.run)
    store = settings.store or defaults.store
    if not store:
        raise InputError(f"{settings.run} was trained without a graph.\nGive one with --store.")
    injection = replace(defaults.injection, marks=True, links=settings.second is not None)
    injection = replace(injection, **settings.given(InjectionSettings))
    return open_injector(store, settings.tokenizer or defaults.tokenizer, injection)


def _defaults_of_run(folder: str) -> _Defaults:
    path = fs.join(folder, "run.json")
    if not fs.is_file(path):
        raise InputError(f"{folder} holds no finished run (run.json is missing).\nCheck --run.")

    def build(fields: dict[str, Any]) -> _Defaults:
        return _Defaults(fields["store"], folder, InjectionSettings(**fields["injection"]))

    return read_versioned(path, fs.read(path), sys.maxsize, build, "Copy the run again.", INJECTION_OF_RUN)


def _marks(injected: dict[str, pa.Array], texts: list[str]) -> list[dict[str, Any]]:
    """The marks in the columns of one `injected` row, each with the words that it covers."""
    if "marks" not in injected:
        return []
    marks = []
    for mark in injected["marks"][0].as_py():
        text = texts[mark["field"]]
        marks.append({"mention": text[mark["start"] : mark["end"]], **mark})
    return marks


def _mentions(choice: Choice) -> list[_Mention]:
    spans = zip(choice.mentions.start.tolist(), choice.mentions.end.tolist(), strict=True)
    return [_Mention(start, end, _candidates(choice, index)) for index, (start, end) in enumerate(spans)]


def _candidates(choice: Choice, mention: int) -> list[dict[str, Any]]:
    """A mention's facts: those that were kept, and then the others from the best."""
    of_mention = slice(*choice.candidates.offsets[mention : mention + 2])
    scores = choice.candidates.scores[of_mention]
    outcomes = choice.chosen.outcomes[of_mention]
    is_kept = outcomes == selecting.TAKEN
    facts: Array = choice.candidates.first[mention] + np.arange(len(scores))
    subjects, predicates, objects = (part.to_pylist() for part in choice.facts.triples(facts))
    limit_reached = _limit_reached(choice, int(is_kept.sum()))
    candidates = []
    for index in np.lexsort((-scores, ~is_kept)):
        candidate = {"subject": subjects[index], "predicate": predicates[index], "object": objects[index]}
        candidate["score"] = None
        if scores[index] > relevance.NEVER:
            candidate["score"] = float(scores[index] / relevance.FULL_MATCH)
        if is_kept[index]:
            is_this_fact = (choice.chosen.mention == mention) & (choice.chosen.fact == facts[index])
            place = int(np.flatnonzero(is_this_fact)[0]) + 1
            candidate.update(outcome="kept", place=place, reason=None)
        else:
            candidate.update(outcome="dropped", place=None, reason=_REASONS.get(outcomes[index], limit_reached))
        candidates.append(candidate)
    return candidates


def _limit_reached(choice: Choice, kept: int) -> str:
    """Why a mention that `kept` so many facts got no more, for a candidate that has no reason of its own."""
    if kept >= choice.budget.per_entity:
        return "the entity has its --facts-per-entity"
    if len(choice.chosen.fact) >= choice.budget.per_row:
        return "the row has its --max-facts"
    return _REASONS[selecting.NO_ROOM]


def _highlighted(row_text: str, mentions: list[_Mention]) -> str:
    """The row with each text on a line of its own, and its mentions highlighted."""
    text = row_text.replace("\0", "\n")
    parts = []
    position = 0
    for start, end, _ in mentions:
        parts.append(console.printable(text[position:start]))
        parts.append(console.highlight(console.printable(text[start:end])))
        position = end
    parts.append(console.printable(text[position:]))
    return "".join(parts)


def _describe_mentions(
    injector: BatchInjector, choice: Choice, row_text: str, mentions: list[_Mention], most: int
) -> Iterator[str]:
    """Lines that list each mention's candidates, and count its other facts by why they were none."""
    if not mentions:
        yield "\nNo name of the graph is mentioned."
    assert injector.store
    fetcher = Fetcher(injector.store, follow=injector.settings.select != "first")
    stored_facts = fetcher.fetch(choice.names)
    stored_by_name = np.diff(stored_facts.offsets)
    allowed_by_name = np.diff(with_allowed_predicates(stored_facts, injector.settings).offsets)
    considered_by_name = np.diff(choice.facts.offsets)
    for (start, end, candidates), name in zip(mentions, choice.mentions.name, strict=True):
        stored = int(stored_by_name[name])
        allowed = int(allowed_by_name[name])
        considered = int(considered_by_name[name])
        words = console.highlight(console.printable(row_text[start:end]))
        yield f"\n{words} has {stored:,} facts"
        for candidate in candidates[:most]:
            yield console.printable(_describe_candidate(candidate))
        counts = {
            "more candidates were dropped; --show lists them": len(candidates) - most,
            "facts were offered at the name's first mention": 0 if candidates else considered,
            "left out by --predicates or --exclude-predicates": stored - allowed,
            "not considered: beyond the first facts, or the shortlist of a large entity": allowed - considered,
        }
        for note, count in counts.items():
            if count > 0:
                yield f"  {count:,} {note}"


def _describe_candidate(candidate: dict[str, Any]) -> str:
    score = "    -"
    if candidate["score"] is not None:
        score = f"{candidate['score']:5.2f}"
    triple = " | ".join(console.shorten(candidate[part], 40) for part in ("subject", "predicate", "object"))
    if candidate["place"]:
        return f"  kept #{candidate['place']:<2} {score}  {triple}"
    return f"  dropped  {score}  {triple}  ({candidate['reason']})"


def _section(title: str, lines: list[str], most: int) -> Iterator[str]:
    """The first `most` lines under their title, or nothing if there are none."""
    if lines:
        yield f"\n{title}"
    for line in lines[:most]:
        yield console.printable(f"  {line}")
    if len(lines) > most:
        yield f"  {len(lines) - most:,} more; --show lists them"


if __name__ == "__main__":
    sys.exit(main())
