"""Compile the kernels now, so that no later command on this machine waits for them.

They are kept in NUMBA_CACHE_DIR, or beside the package, or where that is read-only in your cache or temporary folder.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

from kg import kernels
from pipeline.jobs.config import job_of
from pipeline.jobs.dataset.build import inject_dataset
from pipeline.jobs.dataset.plan import DatasetPlan
from pipeline.jobs.graph import load_graph, plan_graph
from pipeline.settings import InjectSettings
from pipeline.support import cli

# Between them, these files take every path that has a kernel of its own.
_FILES = {
    "graph.spo": "北京\t类别\t城市\nstroke\ttype\tdisease\n北京\t别名\t燕京\nWHO\ttype\tagency\n",
    "vocab.txt": "\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"a.。北京", ""]),
    "one.csv": 'text,label\n"北京, WHO, strokes",1\n燕京,0\n',
    "pair.json": '[{"text_a": "北京", "text_b": "' + "[" * 99 + '", "label": 1}]',
    "tags.jsonl": '{"text": "北京 strokes", "entities": [[0, 2, "LOC"]]}\n',
}
_JOBS: dict[str, dict[str, Any]] = {
    "one.csv": {"select": "first"},
    "pair.json": {"marks": True, "negatives": 0},
    "tags.jsonl": {"split": "1:0:0"},
}


@cli.command
def main(argv: list[str]) -> None:
    cli.Parser("compile", __doc__, "").parse_all(argv)
    with tempfile.TemporaryDirectory(prefix="cagbert-") as folder:
        for name, content in _FILES.items():
            Path(folder, name).write_text(content, "utf-8")
        for name, flags in _JOBS.items():
            _inject(folder, name, flags)
    seconds = kernels.seconds_compiling()
    if seconds:
        print(f"Compiled the kernels in {seconds:.0f} s.")
    else:
        print("The kernels are compiled already.")


def _inject(folder: str, train_file: str, flags: dict[str, Any]) -> None:
    places: dict[str, Any] = {
        "kg": f"{folder}/graph.spo",
        "store": f"{folder}/store",
        "tokenizer": f"{folder}/vocab.txt",
        "train": f"{folder}/{train_file}",
        "output": f"{folder}/{Path(train_file).stem}",
    }
    job = job_of(InjectSettings(**flags, **places))
    graph_plan = plan_graph(job.graph)
    dataset_plan = DatasetPlan(job.datasets[0], graph_plan)
    graph = load_graph(graph_plan, job.runner)
    inject_dataset(dataset_plan, graph, job.runner)


if __name__ == "__main__":
    sys.exit(main())
