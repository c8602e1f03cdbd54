"""Show a text's mentions, why each fact was kept or dropped, the names that didn't link, and the marks.

Scores are in units of a predicate that the row contains in full.
"""

import sys
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import pairwise
from typing import Any

import numpy as np

from kg import relevance, selecting
from kg.errors import InputError
from kg.fetching import Fetcher
from kg.support import cli, console
from kg.support.ragged import Array
from kg.support.versioned_json import read_versioned
from pipeline.api import text_columns
from pipeline.cli import flags
from pipeline.injector.batch import BatchInjector, Choice, narrow
from pipeline.settings import DEFAULT_TOKENIZER, TASKS, InjectionSettings
from pipeline.storage import fs, store_folder
from pipeline.tokenizer.batch import BatchTokenizer
from pipeline.tokenizer.load import load_tokenizer

_REASONS = {
    relevance.REPEATS_SUBJECT: "only repeats its subject",
    relevance.PARAGRAPH: "the object is a paragraph",
    relevance.UNSUPPORTED: "an everyday word, and nothing in the row supports it",
    selecting.NO_ROOM: "no room within --max-length",
    selecting.SAID_ALREADY: "already given, in another spelling or under another name",
}


@cli.command
def main(argv: list[str]) -> None:
    parser = cli.Parser("pipeline.explain", __doc__, '--store stores/general "李白是哪个朝代的"')
    parser.add_argument("text")
    parser.add_argument("second", nargs="?", help="the second text of a pair")
    parser.add_argument(
        "--run", metavar="RUN", help="use this run's store, tokenizer and settings; flags override them"
    )
    parser.add_argument("--store", metavar="DIR")
    parser.add_argument("--tokenizer", metavar="NAME", help=f"default: {DEFAULT_TOKENIZER}")
    parser.add_argument("--task", choices=TASKS, help="only ner chooses differently")
    parser.add_argument("--show", type=int, default=12, metavar="N", help="lines in each list (default: 12)")
    flags.add_injection_flags(parser)
    arguments = parser.parse_all(argv)
    folder, name, settings = _of_run(arguments.run) if arguments.run else (None, DEFAULT_TOKENIZER, InjectionSettings())
    if not (folder := arguments.store or folder):
        parser.error("give --store, or --run for a run's own.")
    store = store_folder.open_store(folder, store_folder.read_checked(folder))
    tokenizer = BatchTokenizer(load_tokenizer(arguments.tokenizer or name).to_str())
    given = {key: value for key in asdict(settings) if (value := getattr(arguments, key, None)) is not None}
    injector = BatchInjector(store, tokenizer, replace(settings, **{**given, "marks": arguments.marks is not False}))
    texts = (arguments.text,) if arguments.second is None else (arguments.text, arguments.second)
    print("\n".join(explain(injector, texts, max(arguments.show, 1))))


def _of_run(folder: str) -> tuple[str | None, str, InjectionSettings]:
    """Its store, its tokenizer and its settings, which every format of run.json has alike."""
    if not fs.is_file(path := fs.join(folder, "run.json")):
        raise InputError(f"{folder} holds no finished run (run.json is missing).\nCheck --run.")

    def build(fields: dict[str, Any]) -> tuple[str | None, str, InjectionSettings]:
        return fields["store"], folder, InjectionSettings(**fields["injection"])

    return read_versioned(path, fs.read(path), sys.maxsize, build, "Copy the run again.")


def explain(injector: BatchInjector, texts: tuple[str, ...], most: int) -> Iterator[str]:
    choice = injector.choose(*text_columns([texts]).values())
    text = choice.texts.codes[:-1].tobytes().decode("utf-32-le")
    spans = list(zip(choice.mentions.start.tolist(), choice.mentions.end.tolist(), strict=True))
    cuts = [0, *(cut for span in spans for cut in span), len(text)]
    parts = [console.printable(text[start:end].replace("\0", "\n")) for start, end in pairwise(cuts)]
    yield "".join(console.highlight(part) if index % 2 else part for index, part in enumerate(parts))
    if not spans:
        yield "\nNo name of the graph is mentioned."
    assert injector.store and injector.linker
    every = Fetcher(injector.store, follow=injector.settings.select != "first").fetch(choice.names)
    sizes = [np.diff(facts.offsets) for facts in (every, narrow(every, injector.settings), choice.facts)]
    for mention, (start, end) in enumerate(spans):
        stored, allowed, listed = (int(some[choice.mentions.name[mention]]) for some in sizes)
        yield f"\n{console.highlight(console.printable(text[start:end]))} has {stored:,} facts"
        lines = list(_candidates(choice, mention))
        yield from (console.printable(line) for line in lines[:most])
        notes = {
            "more candidates were dropped; --show lists them": len(lines) - most,
            "facts were offered at the name's first mention": listed * (not lines),
            "left out by --predicates or --exclude-predicates": stored - allowed,
            "not considered: beyond the first facts, or the shortlist of a large entity": allowed - listed,
        }
        yield from (f"  {count:,} {note}" for note, count in notes.items() if count > 0)
    missed = [f"{text[start:end]}: {why}" for start, end, why in injector.linker.passed_over(choice.texts.folded())]
    yield from _listed("Names that didn't link", missed, most)
    marks = injector.inject(*text_columns([texts]).values()).columns.get("marks")
    described = [
        f"{texts[mark['field']][mark['start'] : mark['end']]}: {console.some(mark['kinds']) or 'no shared kind'}"
        for mark in (marks[0].as_py() if marks else [])
    ]
    yield from _listed("Marks", described, most)
    length = choice.kept.sum() + injector.tokenizer.template.size(len(texts))
    total = length + choice.budget.cost[choice.chosen.fact].sum()
    yield f"\n{len(choice.chosen.fact)} facts kept; {length} tokens of text, {total} with the facts."


def _listed(title: str, lines: list[str], most: int) -> Iterator[str]:
    if lines:
        yield f"\n{title}"
    yield from (console.printable(f"  {line}") for line in lines[:most])
    if len(lines) > most:
        yield f"  {len(lines) - most:,} more; --show lists them"


def _candidates(choice: Choice, mention: int) -> Iterator[str]:
    """Those that were kept, and then the others from the best."""
    own = slice(*choice.candidates.offsets[mention : mention + 2])
    scores, outcomes = choice.candidates.scores[own], choice.chosen.outcomes[own]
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
        score = f"{scores[index] / relevance.FULL_MATCH:5.2f}" if scores[index] > relevance.NEVER else "    -"
        fact = " | ".join(console.shorten(part, 40) for part in triples[index])
        if outcomes[index] == selecting.TAKEN:
            place = np.flatnonzero((choice.chosen.mention == mention) & (choice.chosen.fact == facts[index]))[0] + 1
            yield f"  kept #{place:<2} {score}  {fact}"
        else:
            yield f"  dropped  {score}  {fact}  ({_REASONS.get(outcomes[index], usual)})"


if __name__ == "__main__":
    sys.exit(main())
