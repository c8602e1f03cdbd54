"""The default student beside its 12-layer teacher on news_titles, and as an ALBERT-BiGRU on zangfu.

The runs are kept in --work, so a second call only measures.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import pyarrow as pa
import transformers

from benchmarks import harness
from benchmarks.harness import measure, module
from pipeline.shards import TOKENIZER, read_manifest
from pipeline.storage import fs
from pipeline.support import console
from training import runs
from training.data.splits import read_tables, sample_indices
from training.inference import onnx_runtime
from training.predictor import Predictor
from training.trainer import student

_TIMED_ROWS = 1000
_ZANGFU_TEACHER = ["--head", "bigru", "--layers", 2, "--epochs", 4, "--batch-size", 16, "--learning-rate", 3e-4]
_ZANGFU_STUDENT = ["--epochs", 20, "--batch-size", 16]


def train_news(data: Path, work: Path, precision: str) -> None:
    common = [*_inject(data, work, "zh_domains.spo.gz", "news_titles"), "--precision", precision, "--recipe", "paper"]
    measure(module("training.train", *common, "--output", work / "teacher", "--epochs", 1))
    taught = [*common, "--teacher", work / "teacher"]
    measure(module("training.distill", *taught, "--output", work / "student"))
    measure(module("training.distill", *taught, "--output", work / "labels-only", "--teacher-weight", 0))
    if not (untrained := work / "random-albert").exists():
        transformers.set_seed(0)
        config = student.small_config(transformers.AutoConfig.from_pretrained(work / "teacher"))
        transformers.AlbertModel(config).save_pretrained(untrained)
        shutil.copy(work / "teacher" / TOKENIZER, untrained)
    own = runs.read_run(work / "student").training
    flags = ["--model", untrained, "--head", own.head, "--learning-rate", own.learning_rate, "--epochs", own.epochs]
    measure(module("training.train", *common, *flags, "--output", work / "no-teacher"))


def train_zangfu(data: Path, work: Path, precision: str) -> None:
    common = [*_inject(data, work, "tcm_symptoms.spo", "zangfu"), "--precision", precision, "--recipe", "paper"]
    measure(module("training.train", *common, *_ZANGFU_TEACHER, "--output", work / "teacher"))
    flags = ["--teacher", work / "teacher", "--output", work / "student", *_ZANGFU_STUDENT]
    measure(module("training.distill", *common, *flags))


def _inject(data: Path, work: Path, graph: str, dataset: str) -> list[object]:
    flags = ["--kg", data / "graphs" / graph, "--store", work / "store", "--input", data / "datasets" / dataset]
    measure(module("pipeline.inject", *flags, "--output", work / "shards"))
    return ["--shards", work / "shards"]


def _metrics(run: Path) -> dict[str, Any]:
    return fs.read_json(str(run / runs.METRICS))


def accuracies(work: Path, test: pa.Table) -> None:
    def predicted(backend: str) -> float:
        rows = Predictor(work / "student", device="cpu", backend=backend).predict(test["text_a"].to_pylist())
        return sum(row["label"] == label for row, label in zip(rows, test["label"].to_pylist(), strict=True)) / len(
            rows
        )

    teacher, student = _metrics(work / "teacher"), _metrics(work / "student")
    found = {
        "teacher": teacher["test"]["accuracy"],
        "student, in torch": predicted("torch"),
        "student, as int8 ONNX": predicted("onnx"),
        "the teacher's embeddings, but only labels": _metrics(work / "labels-only")["test"]["accuracy"],
        "random weights, and only labels": _metrics(work / "no-teacher")["test"]["accuracy"],
    }
    rows = [[name, f"{value:.2%}", f"{value / found['teacher']:.1%}"] for name, value in found.items()]
    print(console.table([[f"{len(test):,} test rows", "accuracy", "of the teacher's"], *rows]))
    ours, theirs = student["parameters"], teacher["parameters"]
    print(f"\nParameters: {ours:,} against {theirs:,}, {ours / theirs:.1%}\n")


def speeds(work: Path, test: pa.Table) -> None:
    texts = test["text_a"].take(sample_indices(len(test), _TIMED_ROWS, seed=0)).to_pylist()
    (work / "texts.json").write_text(json.dumps(texts))
    table, slowest = [["one core", "rows a second", "ratio", "one row: median", "95th percentile", "size"]], None
    for run, backend in (("teacher", "torch"), ("student", "torch"), ("student", "onnx")):
        command = module("benchmarks.predicting", work / run, backend, work / "texts.json")
        found = measure(["env", "OMP_NUM_THREADS=1", *command], one_core=True).last_json()
        slowest = slowest or found["rate"]
        files = (work / run).glob("*.safetensors" if backend == "torch" else f"{runs.EXPORTS}/{onnx_runtime.INT8}")
        latencies = [f"{1000 * found[name]:.1f} ms" for name in ("median", "slow")]
        size = f"{sum(file.stat().st_size for file in files) / 1e6:.1f} MB"
        table.append(
            [f"{run}, {backend}", f"{found['rate']:,.1f}", f"{found['rate'] / slowest:.1f}×", *latencies, size]
        )
    print(console.table(table))


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--precision", default="auto", help="of training; prediction is timed in float32 and int8")
    arguments = parser.parse_args()
    news, zangfu = arguments.work / "deployment", arguments.work / "deployment-zangfu"
    train_news(arguments.data, news, arguments.precision)
    train_zangfu(arguments.data, zangfu, arguments.precision)
    print(harness.machine())
    print(measure(module("training.export", "--run", news / "student", "--int8")).output)
    shards = str(news / "shards")
    test = pa.concat_tables(read_tables(shards, read_manifest(shards), "test", ["text_a", "label"]))
    accuracies(news, test)
    speeds(news, test)
    scores = [f"{name} {_metrics(zangfu / name)['test']['micro_f1']:.4f}" for name in ("teacher", "student")]
    print(f"\nMicro F1 on zangfu: {', '.join(scores)}")


if __name__ == "__main__":
    main()
