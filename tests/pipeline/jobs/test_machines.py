"""Jobs in the places where users run them: scripts, containers, and networks with a proxy."""

import os
import socket
import subprocess
import sys

import pytest

from pipeline.settings import RunnerSettings
from pipeline.support import process
from tests.support import example_rows, shard_rows, write


@pytest.mark.slow
def test_two_workers_run_from_a_script_with_no_main_guard_behind_a_proxy(example_store, vocabulary, tmp_path):
    files = [write(tmp_path / f"{number}.tsv", example_rows(20, number)).name for number in range(2)]
    places = {"store": str(example_store), "tokenizer": str(vocabulary), "train": files, "output": "out"}
    script = write(
        tmp_path / "job.py", f"import cagbert\nprint('begun')\ncagbert.inject(**{places}, direct_num_workers=2)\n"
    )
    with socket.create_server(("127.0.0.1", 0)) as proxy:  # It answers nothing.
        variables = os.environ | {"http_proxy": f"http://127.0.0.1:{proxy.getsockname()[1]}", "no_proxy": ""}
        said = subprocess.run([sys.executable, script], cwd=tmp_path, env=variables, capture_output=True, timeout=180)
    assert (said.returncode, said.stdout, len(shard_rows(tmp_path / "out"))) == (0, b"begun\n", 40), said.stderr


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/pod/job", {"pod/cpu.max": "50000 100000", "pod/job/cpu.max": "max 100000"}, 1),
        (
            "4:cpu,cpuacct:/docker/1f",
            {"cpu,cpuacct/cpu.cfs_quota_us": "300000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            3,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_a_containers_quota_limits_the_cores(groups, files, cores, tmp_path, monkeypatch):
    for name, content in files.items():
        write(tmp_path / name, f"{content}\n")
    monkeypatch.setattr(process, "_OWN_GROUPS", write(tmp_path / "groups", f"{groups}\n"))
    monkeypatch.setattr(process, "_GROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert RunnerSettings(direct_num_workers=0).workers_for(0, 1) == cores
