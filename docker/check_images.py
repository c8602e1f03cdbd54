"""Build every image with buildah, and run compose.yaml's commands in them as user 1000. It needs root, on Debian.

There is no container engine in this: the containers are chroots, which share one private network. The base images are
stand-ins, so that no registry is needed.
"""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

ROOT = Path(__file__).resolve().parents[1]
DOCKERFILE = ROOT / "docker/Dockerfile"
JOBS = """
kg = ["graph.spo"]
store = "store"
output = "shards"
tokenizer = "encoder"
datasets.reviews.input = "reviews"
runs.reviews = {shards = "shards/reviews", output = "runs/reviews", export = "float32"}
"""
ON_THE_CLUSTER = ["--runner", "DaskRunner", "--dask_client_address", "tcp://scheduler:8786"]


def run(*words: object, **options: Any) -> str:
    done = subprocess.run(list(map(str, words)), check=True, stdout=subprocess.PIPE, text=True, **options)
    return done.stdout.strip()


def buildah(work: Path, *words: object) -> list[str]:
    return list(map(str, ["buildah", "--storage-driver", "vfs", "--root", work / "storage", *words]))


def pips_settings() -> tuple[dict[str, str], list[str]]:
    """This machine's settings for pip, as variables, and flags that mount the files which they name."""
    listed = re.findall(r"(?m)^[^.]+\.([\w-]+)='(.*)'$", run(sys.executable, "-m", "pip", "config", "list"))
    variables = {f"PIP_{name.upper().replace('-', '_')}": value.replace("\\n", " ") for name, value in listed}
    words = {word for value in variables.values() for word in value.split()}
    # An index on this machine links to files that lie beside it.
    words = {os.path.dirname(word.removeprefix("file://")) if word.startswith("file://") else word for word in words}
    return variables, [f"--volume={path}:{path}:ro" for path in sorted(words) if os.path.exists(path)]


def make_stand_ins(work: Path) -> None:
    """Debian with a Python 3.11 first on its path, and for Beam's image, an entry point that does nothing."""
    python, sdk = re.findall(r"(?m)^FROM (\S+:\S+)", DOCKERFILE.read_text())
    variables, _ = pips_settings()
    container = run(*buildah(work, "from", "scratch"))
    root = Path(run(*buildah(work, "mount", container)))
    run("debootstrap", "--variant=minbase", "--include=python3,python3-venv,ca-certificates", "bookworm", root)
    run("chroot", root, "python3", "-m", "venv", "/opt/python")
    variables["PATH"] = "/opt/python/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    run(*buildah(work, "config", *(f"--env={name}={value}" for name, value in variables.items()), container))
    run(*buildah(work, "commit", "--rm", "--quiet", container, f"docker.io/library/{python}"))
    container = run(*buildah(work, "from", "scratch"))
    run(*buildah(work, "copy", container, "/bin/true", "/opt/apache/beam/boot"))
    run(*buildah(work, "commit", "--rm", "--quiet", container, f"docker.io/{sdk}"))
    print(f"{python} and {sdk} are stand-ins", flush=True)


def build(work: Path) -> None:
    _, mounts = pips_settings()
    for target in re.findall(r"(?m)^FROM base AS (\w+)", DOCKERFILE.read_text()):
        flags = ["--isolation=chroot", "--format=docker", "--pull-never", "--quiet", f"--target={target}", *mounts]
        run(*buildah(work, "bud", *flags, "--file", DOCKERFILE, "--tag", target, ROOT))
        container = run(*buildah(work, "from", "--pull-never", "--name", target, target))
        size = run("du", "--summarize", "--block-size=1M", run(*buildah(work, "mount", container))).split()[0]
        print(f"{target}: {int(size):,} MB unpacked", flush=True)


def write_data(work: Path) -> None:
    """The bundled example, with one layer of its encoder, since the containers can't reach the hub."""
    import transformers

    data = work / "data"
    shutil.copytree(ROOT / "pipeline/example", data / "reviews")
    shutil.copy(ROOT / "pipeline/example/graph.spo", data)
    (data / "jobs.toml").write_text(JOBS)
    name = "google-bert/bert-base-chinese"
    transformers.AutoModel.from_pretrained(name, num_hidden_layers=1).save_pretrained(data / "encoder")
    transformers.AutoTokenizer.from_pretrained(name).save_pretrained(data / "encoder")
    (work / "cache").mkdir()
    run("chown", "--recursive", "1000", data, work / "cache")


class Compose:
    """compose.yaml's services, with its variables at their defaults."""

    def __init__(self, work: Path) -> None:
        self._work = work
        text = re.sub(r"\$\{\w+:-([^}]*)\}", r"\1", (ROOT / "docker/compose.yaml").read_text())
        self._services = yaml.safe_load(text)["services"]

    def command(self, service: str, *instead: str) -> list[str]:
        mounts = [f"--volume={self._work / name}:/{name}" for name in ("data", "cache")]
        flags = ["--isolation=chroot", f"--volume={self._work / 'hosts'}:/etc/hosts:ro", *mounts]
        of_service = self._services[service]
        return buildah(self._work, "run", *flags, of_service["build"]["target"], *(instead or of_service["command"]))

    @contextlib.contextmanager
    def up(self, service: str) -> Iterator[None]:
        with subprocess.Popen(self.command(service), stderr=subprocess.DEVNULL, start_new_session=True) as process:
            try:
                yield
            finally:
                process.terminate()


def ask(path: str, body: object = None) -> Any:
    """The server's answer, once it listens."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for _ in range(120):
        with contextlib.suppress(OSError):
            return json.load(opener.open(f"http://127.0.0.1:8000{path}", body and json.dumps(body).encode()))
        time.sleep(1)
    raise SystemExit(f"The server doesn't answer {path}")


def run_services(work: Path) -> None:
    run("ip", "link", "set", "lo", "up")
    (work / "hosts").write_text(f"127.0.0.1 localhost scheduler {socket.gethostname()}\n")
    compose = Compose(work)
    for service in ("job", "trainer", "server"):
        assert run(*compose.command(service, "id", "-u")) == "1000"
    with compose.up("scheduler"), compose.up("worker"):
        for service in ("job", "trainer", "exporter"):
            print(run(*compose.command(service)), flush=True)
        predict = ["cagbert", "predict", "--run", "runs/reviews", "--input", "reviews/test.tsv", *ON_THE_CLUSTER]
        print(run(*compose.command("job", *predict, "--backend", "onnx", "--output-dir", "predicted")))
        in_torch = compose.command("trainer", *predict, "--output-dir", "in-torch")
        refusal = subprocess.run(in_torch, stderr=subprocess.PIPE, text=True).stderr
        assert "the extra train" in refusal, refusal

    with compose.up("server"):
        print(ask("/predict", {"texts": ["周末想去泰山"]}), flush=True)
        earlier = ask("/health")["model"]
        train = work / "data/reviews/train.tsv"
        train.write_text(train.read_text("utf-8") + train.read_text("utf-8").splitlines()[1] + "啊\n", "utf-8")
        [night] = json.loads(run(*compose.command("nightly")))["runs"]
        time.sleep(10)
        is_followed = ask("/health")["model"] != earlier
        print(f"The night's run was {night['status']}, with {night['scores']}; the server took it up: {is_followed}")
        assert is_followed == (night["status"] == "written")


def main() -> None:
    if sys.argv[1:]:
        run_services(Path(sys.argv[1]))
        return
    with tempfile.TemporaryDirectory(prefix="cagbert-images-") as folder:
        work = Path(folder)
        work.chmod(0o755)
        make_stand_ins(work)
        build(work)
        write_data(work)
        # In a network of its own, nothing that listens is open to other machines.
        subprocess.run(["unshare", "--net", sys.executable, __file__, folder], check=True)


if __name__ == "__main__":
    main()
