import importlib.metadata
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
from cagbert.__main__ import main
from tests.support import BERT, ROOT, shard_rows, succeed, write

DOCKERFILE = ROOT / "docker/Dockerfile"
TARGETS = re.findall(r"(?m)^FROM base AS (\w+)", DOCKERFILE.read_text())
SCRIPTS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]


def reuse_kernels(site):
    """numba takes them if their source has the same date."""
    for path in (path for package in ("kg", "pipeline") for path in (ROOT / package).rglob("*.nb[ci]")):
        shutil.copy(path, site / path.relative_to(ROOT))
        source = path.parents[1] / f"{path.name.partition('.')[0]}.py"
        if source.exists():
            shutil.copystat(source, site / source.relative_to(ROOT))


@pytest.fixture
def site(made_once):
    """A folder in which the wheel is installed."""

    def install(folder):
        build = ["build", "--wheel", "--no-isolation", "--outdir", folder, ROOT]
        subprocess.run([sys.executable, "-m", *build], check=True, capture_output=True)
        install = ["pip", "install", "--no-deps", "--no-index", "--target", folder / "site", *folder.glob("*.whl")]
        subprocess.run([sys.executable, "-m", *install], check=True, capture_output=True)
        reuse_kernels(folder / "site")

    return made_once("wheel", install) / "site"


@pytest.mark.slow
def test_the_wheel_runs_the_example_outside_the_checkout(site, tmp_path, hub):
    hub()
    assert all((site / name / "py.typed").is_file() for name in ("cagbert", "kg", "pipeline", "training"))
    command = [sys.executable, "-m", "pipeline.inject", "--runner", "DirectRunner"]
    subprocess.run(command, check=True, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)})
    assert len(shard_rows(tmp_path / "out/example")) == 64
    assert str(site) in (tmp_path / "out/example/manifest.json").read_text("utf-8")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("curl"), reason="the tutorial needs curl")
def test_the_wheel_runs_the_tutorial_outside_the_checkout(site, tmp_path, encoders):
    script = "".join(re.findall(r"(?s)```sh\n(.*?)```", (ROOT / "docs/tutorials/classifier.md").read_text("utf-8")))
    script = script.replace(BERT, str(encoders["bert"])).replace("8000", str(free_port()))
    path = os.pathsep.join([str(site / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
    variables = os.environ | {"PYTHONPATH": str(site), "PATH": path, "no_proxy": "127.0.0.1"}
    command = ["bash", "-ec", f"trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{script}"]
    shown = subprocess.run(
        command, check=True, cwd=tmp_path, env=variables, stdout=subprocess.PIPE, encoding="utf-8"
    ).stdout
    assert '{"predictions": [{"label"' in shown
    assert "梵净山 类别 山脉" in (tmp_path / "new.csv").read_text("utf-8")


@pytest.mark.parametrize("script", SCRIPTS)
def test_each_script_has_help_with_an_example_under_its_own_name(script, monkeypatch, capsys):
    [entry_point] = importlib.metadata.entry_points(group="console_scripts", name=script)
    monkeypatch.setattr(sys, "argv", [f"/usr/bin/{script}"])
    with pytest.raises(SystemExit, match="0"):
        entry_point.load()(["--help"])
    shown = capsys.readouterr().out
    assert (shown.startswith(f"usage: {script} "), f"example:\n  {script} " in shown) == (True, True)


@pytest.mark.slow
@pytest.mark.parametrize("typed", ["cagbert load-kg", "python -m pipeline.load_kg", "python -m cagbert load-kg"])
def test_an_error_names_the_command_as_it_was_typed(typed):
    program, *words = typed.split()
    result = subprocess.run([Path(sys.executable).with_name(program), *words, "--kg"], capture_output=True, text=True)
    assert (result.returncode, result.stderr.splitlines()[-1].strip()) == (2, f"See {typed} --help")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["kg", "pipeline", "training"])
def test_a_users_module_that_hides_one_of_ours_is_named(name, tmp_path):
    script = write(tmp_path / f"{name}.py", "import cagbert\ncagbert.train\n")
    for arguments in ([script], ["-m", "cagbert", "train"]):
        result = subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode
        assert f"{script} hides the package `{name}`" in result.stderr
        assert f"Rename it, for example to my_{name}.py" in result.stderr


@pytest.mark.slow
def test_the_dockerfile_lints_copies_what_exists_and_drops_root_in_each_image():
    subprocess.run([Path(sys.executable).with_name("hadolint"), DOCKERFILE], check=True)
    text, sent = DOCKERFILE.read_text(), (ROOT / ".dockerignore").read_text().split()
    sources = [source for line in re.findall(r"(?m)^COPY (?!--from)(.+) \S+$", text) for source in line.split()]
    assert sources
    assert all((ROOT / source).exists() and f"!{source}" in sent for source in sources)
    assert re.findall(r"(?m)^USER (\S+)", text) == ["1000"] * len(TARGETS)


def test_compose_publishes_only_the_server_on_loopback_and_names_real_files_and_commands():
    services = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"]
    assert services.keys() == {"scheduler", "worker", "job", "trainer", "exporter", "nightly", "server"}
    assert services["server"].pop("ports") == ["127.0.0.1:8000:8000"]
    for service in services.values():
        assert "ports" not in service and "image" not in service
        assert ROOT / service["build"]["dockerfile"] == DOCKERFILE
        assert re.sub(r".*:-|}", "", service["build"]["target"]) in TARGETS
        assert service["command"][0] in {"dask", *SCRIPTS}


@pytest.mark.slow
def test_composes_commands_lead_from_shards_to_a_model_that_its_server_can_load(example_shards, tmp_path, monkeypatch):
    text = (ROOT / "docker/compose.yaml").read_text().replace("${DATASET:-reviews}", "reviews")
    services, named = yaml.safe_load(text)["services"], re.findall(r"(?m)^#.* (?:run --rm|up) (\w+)$", text)
    monkeypatch.chdir(tmp_path)
    shutil.copytree(example_shards, "shards/reviews")
    assert named == ["job", "trainer", "exporter", "server", "nightly"]
    for name in named[1:3]:
        succeed(main, *services[name]["command"][1:], *["--epochs", 1] * (name == "trainer"))
    # `predict` loads a run just as `serve` does.
    _, _, *loading, host_flag, _ = services["server"]["command"]
    assert (host_flag, '"label"' in succeed(main, "predict", *loading, "--text", "泰山").out) == ("--host", True)


def test_the_beam_image_has_the_entry_point_of_the_pinned_beam():
    text = DOCKERFILE.read_text()
    [pinned] = re.findall(r"(?m)^apache-beam==(.+)", (ROOT / "requirements.txt").read_text())
    assert set(re.findall(r"(?:sdk:|\[gcp\]==)([\d.]+)", text)) == {pinned}
    major, minor, _ = map(int, pinned.split("."))
    assert f'"apache-beam>={major}.{minor},<{major}.{minor + 1}"' in (ROOT / "pyproject.toml").read_text()
    assert 'ENTRYPOINT ["/opt/apache/beam/boot"]' in text
