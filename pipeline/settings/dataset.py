"""A dataset's files, and where its shards go."""

import re
from collections.abc import Sequence
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import Any

from kg.support.settings import Kind, Location, Pretrained, Settings, setting
from pipeline.settings.injection import DEFAULT_TOKENIZER
from pipeline.settings.kinds import Sources, Splits

UNLABELLED = "unlabelled"
SCORED = ("dev", "test")
SPLITS = ("train", "dev", "test", UNLABELLED)


class Shares(Kind[str | None, str | Sequence[float]]):
    wanted = "the shares of train, dev and test: --split 8:1:1"

    @staticmethod
    def hold(value: Any) -> str:
        text = ":".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        if not re.fullmatch(r"(?=[0.]*[1-9])(\d*\.?\d+:){2}\d*\.?\d+", text):
            raise ValueError
        return text


class DatasetSettings(Settings, group="dataset"):
    input: Splits = setting("a folder with train, dev and test files; any may be absent", default=None, metavar="DIR")
    train: Sources = setting("the train files or globs", default=())
    dev: Sources = setting("the dev files or globs", default=())
    test: Sources = setting("the test files or globs", default=())
    unlabelled: Sources = setting("files or globs of texts to learn from with the graph alone", default=())
    split: Shares = setting("divide the train files into train, dev and test, by text", default=None, metavar="8:1:1")
    output: Location[str] = setting("where the shards go", default="", metavar="DIR")
    tokenizer: Pretrained[str | None] = setting(
        f"a hub name or a folder (default: one for the texts' language, such as {DEFAULT_TOKENIZER})",
        default=None,
        metavar="NAME",
    )
    max_rejected: float = setting("of the rows that may be unreadable", default=0.01, least=0, most=1)

    def shares(self) -> dict[str, tuple[float, float]]:
        """What each split takes of the train files, from 0 to 1. Empty without --split."""
        bounds = list(accumulate(map(Fraction, self.split.split(":")), initial=Fraction(0))) if self.split else []
        ranges = zip(SPLITS, pairwise(float(bound / bounds[-1]) for bound in bounds), strict=False)
        return {split: (low, high) for split, (low, high) in ranges if low < high}
