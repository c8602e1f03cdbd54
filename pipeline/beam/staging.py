"""Sending this very code to a cluster's workers, as a wheel that Beam installs with its dependencies."""

import base64
import hashlib
import importlib.metadata
import zipfile
from pathlib import Path

_PACKAGES = ("kg", "pipeline", "training")
_WHEEL = b"Wheel-Version: 1.0\nGenerator: cagbert\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def write_wheel(folder: Path) -> Path:
    """From the installed files, since an install has no pyproject.toml to build from."""
    root, installed = Path(__file__).parents[2], importlib.metadata.distribution("cagbert")
    paths = [path for package in _PACKAGES for path in sorted((root / package).rglob("*")) if path.is_file()]
    files = {
        path.relative_to(root).as_posix(): path.read_bytes() for path in paths if path.parent.name != "__pycache__"
    }
    name = f"cagbert-{installed.version}"
    files |= {f"{name}.dist-info/METADATA": (installed.read_text("METADATA") or "").encode()}
    files |= {f"{name}.dist-info/WHEEL": _WHEEL}
    digests = (base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode() for data in files.values())
    record = [f"{path},sha256={digest},{len(files[path])}\n" for path, digest in zip(files, digests, strict=True)]
    with zipfile.ZipFile(wheel := folder / f"{name}-py3-none-any.whl", "w", zipfile.ZIP_DEFLATED) as archive:
        for path, data in files.items():
            archive.writestr(path, data)
        archive.writestr(f"{name}.dist-info/RECORD", "".join(record) + f"{name}.dist-info/RECORD,,\n")
    return wheel
