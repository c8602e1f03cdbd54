"""Time and memory on constructed inputs of extreme shapes, each in a process with a cap on its memory."""

import json
import shlex
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from benchmarks import harness, tiny_tagger
from benchmarks.harness import fresh, gigabytes, measure, module

_CALL = """import json, sys, time
from pipeline.api import Injector
injector, text = Injector(sys.argv[1]), open(sys.argv[2], encoding="utf-8").read()
injector.inject([text[:20]])
started = time.perf_counter()
injector.inject([text])
print(json.dumps(time.perf_counter() - started))"""
_TAG = """import json, sys, time
import cagbert
predictor, text = cagbert.Predictor(sys.argv[1]), json.load(open(sys.argv[2], encoding="utf-8"))["text"]
predictor.predict([text[:2000]])
started = time.perf_counter()
predictor.predict([text])
predicted = time.perf_counter()
cagbert.evaluate(sys.argv[1], sys.argv[2], output=sys.argv[3])
print(json.dumps([predicted - started, time.perf_counter() - predicted]))"""
_TALLY = """import json, sys, time
import numpy as np, pyarrow as pa
from training.comparison.trials import ScoredRows, Trial
from training.tasks.classification import Task
count, labels, random = int(sys.argv[1]), [f"c{n}" for n in range(int(sys.argv[2]))], np.random.default_rng(0)
test, task = ScoredRows.__new__(ScoredRows), Task(labels, metric="macro_f1")
actual, outputs = random.integers(len(labels), size=count), list(np.eye(len(labels), dtype=np.float32))
test.rows, test.case = pa.record_batch({"label": [labels[n] for n in actual]}), np.arange(count)
guesses = (np.where(random.random(count) < 0.7, actual, random.permutation(actual)) for _ in range(6))
trials = [Trial(task, [outputs[n] for n in guessed], {}, [], None) for guessed in guesses]
started = time.perf_counter()
print(test.gain(trials[:3], trials[3:])[:3], file=sys.stderr)
print(json.dumps(time.perf_counter() - started))"""
Row = list[str]


class Cases:
    def __init__(self, work: Path, data: Path, times: int, limits: list[object]) -> None:
        self.work, self.data, self.times, self.limits = work, data, times, limits
        self.store = work / "store"
        self.texts = [line.split("\t")[1] for line in harness.book_review(data)[0].read_text("utf-8").split("\n")[1:-1]]

    def senses(self) -> Iterable[Row]:
        count = 3000 * self.times
        rows = self._file("rows.tsv", ["label\ttext", *(f"{n % 2}\t我认识小张{n}" for n in range(count))])
        for title, name in (("senses of one name", "张敏（{}号）"), ("separate names", "张敏{}号")):
            self._load(f"{name.format(n)}\t{fact}{n}" for n in range(count) for fact in ("别名\t小张", "职业\t职业"))
            yield self._row(f"{count:,} {title}, each with an alias", self._inject(rows))

    def entity(self) -> Iterable[Row]:
        count = 1_000_000 * self.times
        self._load(f"李白\t属性{n % 1000}\t值{n}" for n in range(count))
        yield self._call(f"A later call about an entity with {count:,} facts", "李白是哪个朝代的")

    def text(self) -> Iterable[Row]:
        self._load(["李白\t朝代\t唐", "杜甫\t出生地\t巩县"])
        size = 1_300_000 * self.times
        text = ("李白是哪个朝代的？杜甫在哪里出生？" * (size // 10))[:size]
        yield self._call(f"One text of {size:,} characters, all questions", text)

    def tagging(self) -> Iterable[Row]:
        for view in ("marks", "append"):
            run = tiny_tagger.train(self.work / "tagger", self.data, self.limits, view)
            for size in (40_000 * self.times, 400_000 * self.times):
                text, spans = tiny_tagger.document(self.data, size)
                path = self._file("long.jsonl", [json.dumps({"text": text, "label": spans})])
                found = self._run([sys.executable, "-c", _TAG, run, path, fresh(self.work / "evaluated")])
                for step, seconds in zip(("Tagging", "Evaluating"), found.last_json(), strict=True):
                    yield [f"{step} {size:,} characters, {view} view", f"{seconds:.3f} s", gigabytes(found.peak_bytes)]

    def tallies(self) -> Iterable[Row]:
        rows, labels = 10_000 * self.times, 1000
        command: list[object] = [sys.executable, "-c", _TALLY, rows, labels]
        title = f"Macro F1's interval: {rows:,} rows, {labels:,} labels, 3 seeds"
        yield self._row(title, command, lambda found: found.last_json())

    def labels(self) -> Iterable[Row]:
        self._load(["泰山\t类别\t山"])
        self._run(self._inject(self._labelled(15_000, 15_000, 1)))
        self._run([sys.executable, "-c", tiny_tagger.SMALL_ENCODER, self.work / "encoder"])
        flags = ["--model", self.work / "encoder", "--epochs", 1, "--max-train-rows", 32, "--max-eval-rows", 8]
        self._run(
            module("training.train", "--shards", self.work / "shards", "--output", fresh(self.work / "run"), *flags)
        )
        rows = self._file("new.tsv", ["text", *(text[:8] + "。" for text in self.texts[:4000] * self.times)])
        predict = module("training.predict", "--run", self.work / "run", "--input", rows)
        for flags in ([], ["--top-k", 5])[self.times > 1 :]:
            silent: list[object] = ["sh", "-c", f"exec {shlex.join(map(str, [*predict, *flags]))} > /dev/null"]
            yield self._row(
                f"Predicting 15,000 labels for {4000 * self.times:,} rows {' '.join(map(str, flags))}", silent
            )

    def quick(self) -> Iterable[Row]:
        self._load(["泰山\t类别\t山"])
        for rows, labels, joined in ((1000, 2, 200 * self.times), (3000 * self.times, 1500 * self.times, 1)):
            self._run(self._inject(self._labelled(rows, labels, joined)))
            yield self._row(
                f"--quick: {rows:,} rows of {joined:,} reviews, {labels:,} labels", self._compare("--quick")
            )

    def trials(self) -> Iterable[Row]:
        self._load(["泰山\t类别\t山"])
        self._run(self._inject(self._labelled(4, 2, 1)))
        for seeds in (1, 4 * self.times):
            yield self._row(f"{seeds} trials of BERT-base", self._compare("--seeds", seeds, "--epochs", 1))
        fresh(self.work / "compared")

    def _file(self, name: str, lines: Iterable[str]) -> Path:
        with (self.work / name).open("w", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in lines)
        return self.work / name

    def _labelled(self, rows: int, labels: int, joined: int) -> Path:
        texts = ("评" + "".join((self.texts * 2)[n % len(self.texts) :][:joined]) for n in range(rows))
        return self._file("rows.tsv", ["label\ttext", *(f"c{n % labels}\t{text}" for n, text in enumerate(texts))])

    def _load(self, triples: Iterable[str]) -> None:
        self._run(module("pipeline.load_kg", "--kg", self._file("graph.spo", triples), "--store", fresh(self.store)))

    def _inject(self, rows: Path) -> list[object]:
        header, *lines = rows.read_text("utf-8").rstrip("\n").split("\n")
        test = self._file("test.tsv", [header, *lines[::-1]])  # The train file itself would be refused.
        flags = ["--train", rows, "--test", test, "--task", "single", "--direct_num_workers", 1]
        return module("pipeline.inject", "--store", self.store, *flags, "--output", fresh(self.work / "shards"))

    def _compare(self, *flags: object) -> list[object]:
        folders = ["--shards", self.work / "shards", "--output", fresh(self.work / "compared")]
        return module("training.compare", *folders, "--views", "none", *flags)

    def _call(self, title: str, text: str) -> Row:
        command: list[object] = [sys.executable, "-c", _CALL, self.store, self._file("text.txt", [text])]
        return self._row(title, command, lambda found: found.last_json())

    def _run(self, command: list[object]) -> harness.Measured:
        return measure([*self.limits, *command])

    def _row(
        self,
        title: str,
        command: list[object],
        seconds: Callable[[harness.Measured], float] = lambda found: found.seconds,
    ) -> Row:
        try:
            found = self._run(command)
        except SystemExit:
            return [title, "failed", "or over a cap"]
        return [title, f"{seconds(found):.3f} s", gigabytes(found.peak_bytes)]


def main() -> None:
    parser = harness.parser(__doc__)
    cases = ["senses", "entity", "text", "tagging", "tallies", "labels", "quick", "trials"]
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    parser.add_argument("--times", type=int, default=1, help="the usual sizes")
    parser.add_argument("--cap", type=int, default=8, metavar="GB")
    parser.add_argument("--cpu-seconds", type=int, default=600, help="a cap too")
    parser.add_argument("--code", type=Path, default=harness.ROOT, help="another checkout to measure")
    given = parser.parse_args()
    (work := given.work.absolute() / "extremes").mkdir(parents=True, exist_ok=True)
    limits: list[object] = [
        "prlimit",
        f"--data={given.cap << 30}",
        f"--cpu={given.cpu_seconds}",
        "env",
        "-C",
        given.code,
    ]
    run = Cases(work, given.data.absolute(), given.times, limits)
    for title, seconds, memory in (row for case in given.cases for row in getattr(run, case)()):
        print(f"{title:<60}{seconds:>12}{memory:>15}", flush=True)


if __name__ == "__main__":
    main()
