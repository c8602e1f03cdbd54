"""A run's README.md, in the form of a model card on the Hugging Face hub."""

import json
import re
from pathlib import Path
from typing import Any

from pipeline.shards import Manifest
from pipeline.support import console
from training.runs import RunInfo
from training.trainer.summary import score_table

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
    """Whether the run's folder has no README, or ours. One that the user put there is never replaced."""
    return not (run / FILE).exists() or (run / FILE).read_bytes().startswith(_START.encode())


def render(info: RunInfo, manifest: Manifest, metrics: dict[str, Any], tokenizer: bytes) -> str:
    job = "token-classification" if info.is_ner else "text-classification"
    is_wordpiece = json.loads(tokenizer)["model"]["type"] == "WordPiece"
    about_store = "It needs no graph."
    if info.needs_graph:
        about_store = "It needs the graph's store. If that has moved, give its place as `store=`."
    sections = [
        f"{_START}pipeline_tag: {job}\n---",
        f"# A cagbert run for the task {info.task}",
        "\n".join(f"- {line}" for line in _about(info, manifest, metrics)),
        "## Scores",
        _scores(metrics),
        "## How to load it",
        '```python\nimport cagbert\n\ncagbert.Predictor("THIS FOLDER").predict([…])\n```',
        about_store,
        "## In transformers",
        _why_not_in_transformers(info, metrics) or _pipeline_example(info, job, is_wordpiece),
    ]
    return "\n\n".join(sections) + "\n"


def _about(info: RunInfo, manifest: Manifest, metrics: dict[str, Any]) -> list[str]:
    settings = info.training
    lines = []
    if settings.graph_only:
        lines.append(f"It has no encoder, and answers from the graph alone: {_code(metrics['graph_only']['rules'])}.")
    else:
        origin = "distilled into" if info.distillation else "fine-tuned from"
        encoder = _code(settings.model or "")
        if settings.layers:
            encoder += f", cut to {settings.layers} layers"
        lines.append(f"It was {origin} {encoder}, in the `{settings.knowledge}` view.")
    lines.append(f"It learnt from {metrics['train']['rows']:,} rows.")
    if "first_stage" in metrics:
        tokens = metrics["first_stage"]["tokens"]
        lines.append(f"It learnt the graph's kinds from {tokens:,} tokens of unlabelled text.")
    if manifest.graph:
        files = [source["name"] for source in manifest.graph["sources"]]
        lines.append(f"The graph: {_code(console.listed(files))}.")
    if info.labels:
        lines.append(f"The labels: {_code(console.listed(info.labels, _MOST_LABELS))}.")
    if "answers_with" in metrics:
        lines.append(f"It answers with {metrics['answers_with']}.")
    if metrics["only_label"] is not None:
        lines.append("**It failed: it gives every row the same label.**")
    if settings.as_control:
        lines.append("**It is a control, which was given wrong knowledge on purpose.**")
    return lines


def _scores(metrics: dict[str, Any]) -> str:
    table = score_table(metrics, corner="")
    if not table:
        return "There was no labelled dev or test split. `cagbert evaluate` scores it on a file."
    table.insert(1, ["---"] * len(table[0]))
    return "\n".join(f"| {' | '.join(row)} |" for row in table)


def _why_not_in_transformers(info: RunInfo, metrics: dict[str, Any]) -> str | None:
    if info.training.graph_only:
        return "There is nothing for transformers to load."
    if info.training.head == "bigru":
        return "**transformers loads only the encoder.** It doesn't read the Bi-GRU head in `head.safetensors`."
    has_marks = bool(info.view.tables(0))
    if not (info.needs_graph or has_marks or info.votes):
        return None
    left_out = "marks" if has_marks else "facts"
    if metrics.get("vote_weight"):
        left_out += " and votes"
    return (
        f"**Don't use it there.** transformers loads it without a warning, but leaves out the {left_out}, "
        "so it scores less than the table says. For a plain model, train with `--knowledge none`."
    )


def _pipeline_example(info: RunInfo, job: str, is_wordpiece: bool) -> str:
    """Code that runs the model with transformers' `pipeline`, and how its answers differ from ours."""
    max_length = info.injection.max_length
    imports = "from transformers import pipeline"
    arguments = [f'"{job}"', '"THIS FOLDER"']
    if info.is_ner:
        arguments.append('aggregation_strategy="first"')
        if not is_wordpiece:
            imports = _IMPORTS_AND_WORDS
            arguments.append("pipeline_class=ByWords")
        differences = (
            "It takes each word's likeliest tag, where cagbert takes the likeliest valid sequence, so a few entities "
            f"differ. Without a `stride`, it reads only the first {max_length} tokens of a text."
        )
    else:
        if info.task == "multilabel":
            arguments.append("top_k=None")
        differences = f"It reads at most {max_length} tokens of a text, if told `truncation=True`."
        if info.thresholds:
            differences += " It doesn't apply the labels' thresholds, which are in `run.json`."
    return f"```python\n{imports}\n\npipeline({', '.join(arguments)})\n```\n\n{differences}"


def _code(text: str) -> str:
    """A user's text as inline code, so that it isn't read as Markdown or HTML."""
    longest_backticks = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * (1 + longest_backticks)
    one_line = " ".join(console.printable(text).split())
    return f"{fence} {one_line} {fence}"
