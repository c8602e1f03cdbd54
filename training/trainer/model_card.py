"""A run's README.md, in the form of a model card on the Hugging Face hub."""

import json
import re
from pathlib import Path
from typing import Any

from pipeline.shards import Manifest
from pipeline.support import console
from training.runs import RunInfo
from training.tasks.metrics import COUNTS, scores_by_title

FILE = "README.md"
_START = "---\ntags: [cagbert]\n"
_MOST_LABELS = 30
# transformers knows where a word ends only by WordPiece's `##`. With any other tokenizer it goes by the spaces.
_IMPORTS_AND_WORDS = r'''import re

from transformers import TokenClassificationPipeline, pipeline


class ByWords(TokenClassificationPipeline):
    """Parts the words as they were learnt: at spaces and signs, and around each Han character."""

    def gather_pre_entities(self, text, *more, **options):
        tokens, reached = [], 0
        for token in super().gather_pre_entities(text, *more, **options):
            start = token["end"] - len(text[token["start"] : token["end"]].lstrip())
            if start < token["end"]:
                is_in_word = re.fullmatch(r"[^\W_\u0e00-\U0010ffff]{2}", text[start - 1 : start + 1])
                tokens.append(token | {"start": start, "is_subword": start < reached or bool(is_in_word)})
                reached = token["end"]
        return tokens
'''


def may_write(run: Path) -> bool:
    """Not over a README that the user put there."""
    return not (run / FILE).exists() or (run / FILE).read_bytes().startswith(_START.encode())


def render(info: RunInfo, manifest: Manifest, metrics: dict[str, Any], tokenizer: bytes) -> str:
    job = "token-classification" if info.is_ner else "text-classification"
    sections = [
        f"{_START}pipeline_tag: {job}\n---",
        f"# A cagbert run for the task {info.task}",
        "\n".join(f"- {line}" for line in _about(info, manifest, metrics)),
        "## Scores",
        _scores(metrics),
        "## How to load it",
        '```python\nimport cagbert\n\ncagbert.Predictor("THIS FOLDER").predict([…])\n```',
        "It needs the graph's store. If that has moved, give its place as `store=`."
        if info.needs_graph
        else "It needs no graph.",
        "## In transformers",
        _in_transformers(info, job, metrics, json.loads(tokenizer)["model"]["type"] == "WordPiece"),
    ]
    return "\n\n".join(sections) + "\n"


def _about(info: RunInfo, manifest: Manifest, metrics: dict[str, Any]) -> list[str]:
    settings, lines = info.training, []
    if settings.graph_only:
        lines.append(f"It has no encoder, and answers from the graph alone: {_code(metrics['graph_only']['rules'])}.")
    else:
        layers = f", cut to {settings.layers} layers" * bool(settings.layers)
        origin = "distilled into" if info.distillation else "fine-tuned from"
        lines.append(f"It was {origin} {_code(settings.model or '')}{layers}, in the `{settings.knowledge}` view.")
    lines.append(f"It learnt from {metrics['train']['rows']:,} rows.")
    if first := metrics.get("first_stage"):
        lines.append(f"It learnt the graph's kinds from {first['tokens']:,} tokens of unlabelled text.")
    if manifest.graph:
        lines.append(f"The graph: {_code(console.listed([source['name'] for source in manifest.graph['sources']]))}.")
    if info.labels:
        lines.append(f"The labels: {_code(console.listed(info.labels, _MOST_LABELS))}.")
    if answers := metrics.get("answers_with"):
        lines.append(f"It answers with {answers}.")
    if metrics.get("only_label") is not None:
        lines.append("**It failed: it gives every row the same label.**")
    if settings.as_control:
        lines.append("**It is a control, which was given wrong knowledge on purpose.**")
    return lines


def _scores(metrics: dict[str, Any]) -> str:
    if not (rows := scores_by_title(metrics)):
        return "There was no labelled dev or test split. `cagbert evaluate` scores it on a file."
    names = list(next(iter(rows.values())))
    table = [["", *names], ["---"] * (1 + len(names))]
    for title, scores in rows.items():
        table.append(
            [title, *(f"{scores[name]:,}" if name in COUNTS else console.score(scores[name]) for name in names)]
        )
    return "\n".join(f"| {' | '.join(row)} |" for row in table)


def _in_transformers(info: RunInfo, job: str, metrics: dict[str, Any], is_wordpiece: bool) -> str:
    if info.training.graph_only:
        return "There is nothing for transformers to load."
    if info.training.head == "bigru":
        return "**transformers loads only the encoder.** It doesn't read the Bi-GRU head in `head.safetensors`."
    seen = "marks" if "marks" in info.view.columns else "facts"
    if info.needs_graph:
        return (
            f"**Don't use it there.** transformers loads it without a warning, but leaves out the graph's {seen}"
            f"{' and votes' * bool(metrics.get('vote_weight'))}, so it scores less than the table says. "
            "For a plain model, train with `--knowledge none`."
        )
    options = ', aggregation_strategy="first"' * info.is_ner + ", top_k=None" * (info.task == "multilabel")
    left_out = f"It reads at most {info.injection.max_length} tokens of a text, if told `truncation=True`."
    if info.is_ner:
        left_out = (
            "It takes each word's likeliest tag, where cagbert takes the likeliest valid sequence, so a few entities "
            f"differ. Without a `stride`, it reads only the first {info.injection.max_length} tokens of a text."
        )
    elif info.thresholds:
        left_out += " It doesn't apply the labels' thresholds, which are in `run.json`."
    before = "from transformers import pipeline"
    if info.is_ner and not is_wordpiece:
        before, options = _IMPORTS_AND_WORDS, f"{options}, pipeline_class=ByWords"
    return f'```python\n{before}\n\npipeline("{job}", "THIS FOLDER"{options})\n```\n\n{left_out}'


def _code(text: str) -> str:
    """Users' text, which mustn't be read as Markdown or HTML."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {' '.join(console.printable(text).split())} {fence}"
