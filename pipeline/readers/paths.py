"""Which files a job reads: paths, globs, and the splits of a folder."""

import fnmatch
import posixpath
import re

from kg.errors import InputError
from kg.support import console
from pipeline.settings import SPLITS, DatasetSettings
from pipeline.storage import fs, output_file

NO_DATASET = "No dataset was given.\nGive a folder with --input, or files with --train, --dev and --test."
_SPLIT_OF = {"train": "train", "training": "train", "训练集": "train", "test": "test", "测试集": "test"}
_SPLIT_OF |= dict.fromkeys(["dev", "val", "valid", "validation", "验证集"], "dev")
_ENDING = r"(?:\.(?:tsv|csv|txt|jsonl?|ndjson|parquet|xlsx|conll|iob2?|pubtator|bio|bmes|char|data|gz|bz2|zst|xz|zip))*"
_NAME = re.compile(rf"(?i)(?:(.+)[-_.])??({'|'.join(_SPLIT_OF)})([-_.]?\d[\d_-]*(?:of-\d+[-\w]*)?)?({_ENDING})")


def expand(patterns: tuple[str, ...], flag: str) -> list[str]:
    """The files that paths and globs name, in the order given, each glob's sorted, and none twice."""
    files: dict[str, str] = {}
    for pattern in patterns:
        found = [pattern] if fs.is_file(pattern) or output_file.is_stream(pattern) else _glob(pattern)
        if not found:
            problem = "matches no file" if _is_glob(pattern) else "does not exist"
            problem = "is a folder, not a file" if fs.is_folder(pattern) else problem
            raise InputError(f"{pattern} {problem}.\nCheck the path given to {flag}.")
        for path in found:
            if output_file.is_stream(path) and not fs.is_file(path):
                raise InputError(
                    f"{path} is a pipe or a device, and an input is read more than once.\n"
                    f"Save its content to a file, and give that to {flag}."
                )
            files.setdefault(fs.absolute(path), path)
    return list(files.values())


def expand_dataset(patterns: tuple[str, ...], flag: str) -> list[str]:
    """A dataset's sources. They are files, except that a folder of brat's documents is one source."""
    found = [path for pattern in patterns for path in ([pattern] if is_brat(pattern) else expand((pattern,), flag))]
    given = {fs.absolute(path): path for path in found}
    # A glob that takes all of a folder's annotations stands for the folder, so that it isn't a shard for each.
    whole = {
        folder
        for folder in {posixpath.dirname(path) or "." for path in found if path.endswith(".ann")}
        if all(fs.absolute(path) in given for path in files_of(folder) if path.endswith(".ann"))
    }
    sources = []
    for path in given.values():
        if (folder := posixpath.dirname(path) or ".") in whole and path.endswith((".ann", ".txt", ".conf")):
            sources.append(folder)
        elif not (path.endswith(".txt") and fs.absolute(f"{path[:-4]}.ann") in given):
            sources.append(path)
    return list(dict.fromkeys(sources))


def expand_folders(patterns: tuple[str, ...], flag: str) -> list[str]:
    """As `expand_dataset`, but a folder stands for all the visible files under it, in order of their names."""

    def inside(path: str) -> list[str]:
        if not fs.is_folder(path) or is_brat(path):
            return [path]
        return [file for name in sorted(_visible(path)) for file in inside(fs.join(path, name))]

    if empty := [pattern for pattern in patterns if not inside(pattern)]:
        raise InputError(f"The folder {empty[0]} holds no file.\nCheck the path given to {flag}.")
    return expand_dataset(tuple(path for pattern in patterns for path in inside(pattern)), flag)


def is_brat(source: str) -> bool:
    """Whether it is a folder with .ann files in it, or one of those with its .txt beside it."""
    if fs.is_folder(source):
        return any(name.endswith(".ann") for name in _visible(source))
    return source.endswith(".ann") and fs.is_file(f"{source[:-4]}.txt")


def files_of(source: str) -> list[str]:
    """The files that are read for one of a dataset's sources."""
    if not fs.is_folder(source):
        return [source, f"{source[:-4]}.txt"] if is_brat(source) else [source]
    inside = [fs.join(source, name) for name in _visible(source)]
    documents = {path for path in inside if path.endswith((".ann", ".txt"))}
    return sorted(documents.union(*(files_of(path) for path in set(inside) - documents if fs.is_folder(path))))


def size(source: str) -> int:
    return sum(fs.size(path) or 0 for path in files_of(source))


def stamps(source: str) -> list[tuple[int | None, int | None]]:
    return [fs.stamp(path) for path in files_of(source)]


def changed(source: str) -> InputError:
    return InputError(f"{source} changed while it was being read.\nRun the command again.")


def not_empty(paths: list[str]) -> list[str]:
    """One empty file among several, as on a day without data, is passed over."""
    filled = [path for path in paths if size(path)]
    if not filled:
        raise InputError(f"{console.listed_paths(paths)} is empty.\nAdd rows, or leave the file out.")
    if len(filled) < len(paths):
        console.warn(f"{console.listed_paths([path for path in paths if path not in filled])} is empty.")
    return filled


def digests(sources: list[str]) -> list[str | None]:
    """The SHA-256 of each source that is a file; of any other, a hash of its files' names and contents."""
    files = [files_of(source) for source in sources]
    every = [path for paths in files for path in paths]
    digest_of = dict(zip(every, fs.sha256_of_each(every), strict=True))
    hashes = []
    for source, paths in zip(sources, files, strict=True):
        folder = posixpath.dirname(source) if source in paths else source
        named = [(path.removeprefix(folder).lstrip("/"), digest_of[path]) for path in paths]
        hashes.append(digest_of[source] if paths == [source] else fs.fingerprint(named))
    return hashes


def find_splits(settings: DatasetSettings) -> dict[str, list[str]]:
    """Each split's files. A split's own flag wins over the folder."""
    files = {split: expand_dataset(given, f"--{split}") for split in SPLITS if (given := getattr(settings, split))}
    if settings.input:
        files = _in_folder(settings.input, set(files)) | files
    if not files:
        raise InputError(NO_DATASET)
    if shares := settings.shares():
        if "train" not in files or (taken := [split for split in SPLITS[1:] if split in files and split in shares]):
            problem = f"a {taken[0]} file is given too" if "train" in files else "there is none"
            raise InputError(f"--split divides the train files, but {problem}.\nA split that has files takes a 0.")
        files |= dict.fromkeys(shares, files["train"])
    return {split: files[split] for split in SPLITS if split in files}


def split_named(name: str) -> str:
    if (split := _SPLIT_OF.get(str(name).lower())) is None:
        raise InputError(f"{name} is not a split's name.\nGive the tables as train, dev and test.")
    return split


def _in_folder(folder: str, given: set[str]) -> dict[str, list[str]]:
    if not fs.is_folder(folder):
        problem = "is a file" if fs.is_file(folder) else "does not exist"
        raise InputError(f"{folder} {problem}.\nGive --input a folder, or name files with --train, --dev and --test.")
    names = _visible(folder)
    matches = [match for name in names if (match := _NAME.fullmatch(name))]
    if is_brat(folder) and not any(fs.is_folder(fs.join(folder, match[0])) for match in matches):
        return {"train": [folder]}
    if not matches:
        raise InputError(
            f"{folder} has no train, dev or test file (found: {console.listed(names) or 'nothing'}).\n"
            "Name the files with --train, --dev and --test."
        )
    files = {}
    for split in set(SPLITS) - given:
        named = [match for match in matches if _SPLIT_OF[match[2].lower()] == split]
        # Numbered parts of one name belong together. train.tsv beside train.csv is more likely the same rows twice.
        if len({(match[1], match[2], bool(match[3]), match[4]) for match in named}) > 1:
            listed = console.listed([match[0] for match in named])
            raise InputError(f"{folder} has more than one {split} file ({listed}).\nChoose with --{split}.")
        paths = [fs.join(folder, match[0]) for match in named]
        if found := [source for path in paths for source in _sources_in(path)]:
            files[split] = expand_dataset(tuple(found), "--input")
    if unread := [name for name in names if re.search("(?i)train|dev|valid|test", name) and not _NAME.fullmatch(name)]:
        console.warn(f"{folder} also holds {console.listed(unread)}, which --input doesn't read.")
    return files


def _visible(folder: str) -> list[str]:
    """Without hidden files, Office's lock files, and markers such as _SUCCESS."""
    return [name for name in fs.names_in(folder) if not name.startswith((".", "_", "~$"))]


def _sources_in(path: str) -> list[str]:
    if not fs.is_folder(path) or is_brat(path):
        return [path]
    return [inside for name in _visible(path) if not fs.is_folder(inside := fs.join(path, name))]


def _is_glob(pattern: str) -> bool:
    return any(sign in pattern for sign in "*?[")


def _glob(pattern: str) -> list[str]:
    parts = pattern.split("/")
    first = next((index for index, part in enumerate(parts) if _is_glob(part)), None)
    if first is None:
        return []
    found = ["/".join([*parts[:first], ""])]
    for part in parts[first:]:
        folders = [folder for folder in found if fs.is_folder(folder or ".")]
        found = [
            fs.join(folder, name)
            for folder in folders
            for name in fs.names_in(folder or ".")
            if name == part or (fnmatch.fnmatchcase(name, part) and not name.startswith("."))
        ]
    return [path for path in found if fs.is_file(path) or output_file.is_stream(path)]
