import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from benchmarks.harness import free_port
from tests.support import BERT, ROOT, shard_rows

DOCKERFILES = sorted((ROOT / "docker").glob("*.Dockerfile"))
SCRIPTS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]


def reuse_kernels(site):
    """numba takes them if their source has the same date."""
    for path in (path for package in ("kg", "pipeline") for path in (ROOT / package).rglob("*.nb[ci]")):
        shutil.copy(path, site / path.relative_to(ROOT))
        source = path.parents[1] / f"{path.name.partition('.')[0]}.py"
        if source.exists():
            shutil.copystat(source, site / source.relative_to(ROOT))


def test_the_wheel_runs_the_example_and_the_tutorial_outside_the_checkout(tmp_path, hub, encoders):
    hub()
    build = ["build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run([sys.executable, "-m", *build], check=True, capture_output=True)
    install = ["pip", "install", "--no-deps", "--no-index", "--target", tmp_path / "site", *tmp_path.glob("*.whl")]
    subprocess.run([sys.executable, "-m", *install], check=True, capture_output=True)
    reuse_kernels(tmp_path / "site")
    command = [sys.executable, "-m", "pipeline.inject", "--runner", "DirectRunner"]
    subprocess.run(command, check=True, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path / "site")})
    assert len(shard_rows(tmp_path / "out/example")) == 64
    assert str(tmp_path / "site") in (tmp_path / "out/example/manifest.json").read_text("utf-8")

    if not shutil.which("curl"):
        pytest.skip("the tutorial needs curl")
    script = "".join(re.findall(r"(?s)```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text("utf-8")))
    script = script.replace(BERT, str(encoders["bert"])).replace("8000", str(free_port()))
    path = os.pathsep.join([str(tmp_path / "site/bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
    variables = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "PATH": path, "no_proxy": "127.0.0.1"}
    command = ["bash", "-ec", f"trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{script}"]
    shown = subprocess.run(
        command, check=True, cwd=tmp_path, env=variables, stdout=subprocess.PIPE, encoding="utf-8"
    ).stdout
    assert '{"predictions": [{"label"' in shown
    assert "梵净山 类别 山脉" in (tmp_path / "new.csv").read_text("utf-8")


@pytest.mark.parametrize("script", SCRIPTS)
def test_each_command_has_help_with_an_example(script):
    result = subprocess.run([Path(sys.executable).with_name(script), "--help"], check=True, capture_output=True)
    assert b"example:\n  python -m" in result.stdout


@pytest.mark.parametrize("path", DOCKERFILES, ids=lambda path: path.name)
def test_a_dockerfile_lints_copies_what_exists_and_drops_root(path):
    subprocess.run([Path(sys.executable).with_name("hadolint"), path], check=True)
    text, sent = path.read_text(), (ROOT / ".dockerignore").read_text().split()
    sources = [source for line in re.findall(r"(?m)^COPY (?!--from)(.+) \S+$", text) for source in line.split()]
    assert sources
    assert all((ROOT / source).exists() and f"!{source}" in sent for source in sources)
    assert re.findall(r"(?m)^USER (\S+)", text) == ["1000"]


def test_compose_publishes_only_the_server_on_loopback_and_names_real_files_and_commands():
    services = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"]
    assert services.keys() == {"scheduler", "worker", "job", "trainer", "server"}
    assert services["server"].pop("ports") == ["127.0.0.1:8000:8000"]
    for service in services.values():
        assert "ports" not in service
        assert ROOT / service["build"]["dockerfile"] in DOCKERFILES
        assert service["command"][0] in {"dask", *SCRIPTS}


def test_the_beam_image_has_the_entry_point_of_the_pinned_beam():
    text = (ROOT / "docker/beam.Dockerfile").read_text()
    [pinned] = re.findall(r"(?m)^apache-beam==(.+)", (ROOT / "requirements.txt").read_text())
    assert set(re.findall(r"(?:sdk:|\[gcp\]==)([\d.]+)", text)) == {pinned}
    assert 'ENTRYPOINT ["/opt/apache/beam/boot"]' in text
