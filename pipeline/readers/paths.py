"""Which files a job reads: paths, globs, and the splits of a folder."""

import fnmatch
import posixpath
import re

from kg.errors import ChangedInputError, InputError
from pipeline.settings import SPLITS, DatasetSettings
from pipeline.storage import fs
from pipeline.storage.folders import is_stream
from pipeline.support import console

NO_DATASET = "No dataset was given.\nGive a folder with --input, or files with --train, --dev and --test."
_SPLIT_OF = {"train": "train", "training": "train", "训练集": "train", "test": "test", "测试集": "test"}
_SPLIT_OF |= dict.fromkeys(["dev", "val", "valid", "validation", "验证集"], "dev")
_ENDING = r"(?:\.(?:tsv|csv|txt|jsonl?|ndjson|parquet|xlsx|conll|iob2?|pubtator|bio|bmes|char|data|gz|bz2|zst|xz|zip))*"
_NAME = re.compile(rf"(?i)(?:(.+)[-_.])??({'|'.join(_SPLIT_OF)})([-_.]?\d[\d_-]*(?:of-\d+[-\w]*)?)?({_ENDING})")

_CLUTTER = re.compile(r"(?i)\.|~\$|(eh)?thumbs\.db$|desktop\.ini$")
_OF_BRAT = (".ann", ".txt", ".conf")
_LONGEST_BLANK = 1 << 16  # Bytes.


def expand(patterns: tuple[str, ...], flag: str) -> list[str]:
    """The files that paths and globs name, in the order given, each glob's sorted, and none twice."""
    files: dict[str, str] = {}
    for pattern in patterns:
        found = [pattern] if fs.is_file(pattern) or is_stream(pattern) else _glob(pattern)
        if not found:
            problem = "matches no file" if _is_glob(pattern) else "does not exist"
            problem = "is a folder, not a file" if fs.is_folder(pattern) else problem
            raise InputError(f"{pattern} {problem}.\nCheck the path given to {flag}.")
        for path in found:
            if is_stream(path) and not fs.is_file(path):
                raise InputError(
                    f"{path} is a pipe or a device, and an input is read more than once.\n"
                    f"Save its content to a file, and give that to {flag}."
                )
            files.setdefault(fs.resolved(path), path)
    return list(files.values())


def expand_dataset(patterns: tuple[str, ...], flag: str) -> list[str]:
    """A dataset's sources. They are files, except that a folder of brat's documents is one source."""
    found = [path for pattern in patterns for path in ([pattern] if is_brat(pattern) else expand((pattern,), flag))]
    for folder in filter(fs.is_folder, found):
        if unread := [path for path in _files_under(folder) if not path.endswith(_OF_BRAT)]:
            console.warn(f"{folder} is read as brat's documents, and so without {console.listed_paths(unread)}.")
    given = {fs.absolute(path): path for path in _without_repeats(found)}
    # A glob that takes all of a folder's annotations stands for the folder, so that it isn't a shard for each.
    whole = {
        folder
        for folder in {posixpath.dirname(path) or "." for path in found if path.endswith(".ann")}
        if all(fs.absolute(path) in given for path in files_of(folder) if path.endswith(".ann"))
    }
    sources = []
    for path in given.values():
        if (folder := posixpath.dirname(path) or ".") in whole and path.endswith(_OF_BRAT):
            sources.append(folder)
        elif not (path.endswith(".txt") and fs.absolute(f"{path[:-4]}.ann") in given):
            sources.append(path)
    return list(dict.fromkeys(sources))


def expand_folders(patterns: tuple[str, ...], flag: str, output: str | None = None) -> list[str]:
    """As `expand_dataset`, but a folder stands for all the visible files under it, in order of their names.

    What lies in the job's `output` is no input, though a glob or a link leads to it.
    """
    found = [
        source
        for pattern in patterns
        for source in (_sources_under(pattern) if fs.is_folder(pattern) else expand_dataset((pattern,), flag))
        if not (output and fs.is_within(source, output))
    ]
    if not found:
        raise InputError(f"{console.listed_paths(patterns)} holds no file to read.\nCheck the path given to {flag}.")
    annotated = {fs.resolved(path) for source in found if is_brat(source) for path in files_of(source)}
    return [source for source in _without_repeats(found) if is_brat(source) or fs.resolved(source) not in annotated]


def _sources_under(folder: str) -> list[str]:
    """If most of its texts have an .ann file, they are all brat's documents, and so one source."""
    files = _files_under(folder)
    texts, annotations = (sum(path.endswith(ending) for path in files) for ending in (".txt", ".ann"))
    if 2 * annotations > texts and is_brat(folder):
        return [folder, *(path for path in files if not path.endswith(_OF_BRAT))]
    return [path for path in files if not (annotations and path.endswith(".conf"))]


def _files_under(folder: str, above: frozenset[str] = frozenset()) -> list[str]:
    """The visible ones. A link to one of the folders `above` leads to nothing new."""
    if (place := fs.resolved(folder)) in above:
        return []
    inside = [fs.join(folder, name) for name in _visible(folder)]
    return [file for path in inside for file in (_files_under(path, above | {place}) if fs.is_folder(path) else [path])]


def _without_repeats(paths: list[str]) -> list[str]:
    """The first of those that lead to one place."""
    firsts: dict[str, str] = {}
    for path in paths:
        firsts.setdefault(fs.resolved(path), path)
    return list(firsts.values())


def is_brat(source: str) -> bool:
    """Whether it is a folder with .ann files in it, or one of those with its .txt beside it."""
    if fs.is_folder(source):
        return any(name.endswith(".ann") for name in _visible(source))
    return source.endswith(".ann") and fs.is_file(f"{source[:-4]}.txt")


def files_of(source: str) -> list[str]:
    """The files that are read for one of a dataset's sources."""
    if not fs.is_folder(source):
        return [source, f"{source[:-4]}.txt"] if is_brat(source) else [source]
    return sorted(_without_repeats([path for path in _files_under(source) if path.endswith((".ann", ".txt"))]))


def size(source: str) -> int:
    return sum(fs.size(path) or 0 for path in files_of(source))


def stamps(source: str) -> list[tuple[int | None, int | None]]:
    return [fs.stamp(path) for path in files_of(source)]


def changed(source: str) -> ChangedInputError:
    return ChangedInputError(f"{source} changed while it was being read.\nRun the command again.")


def not_empty(paths: list[str]) -> list[str]:
    """One empty file among several, as on a day without data, is passed over."""
    filled = [path for path in paths if not _is_blank(path)]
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
    """Without hidden files, Office's lock files, markers such as _SUCCESS, and what Windows leaves in a folder."""
    return [name for name in fs.names_in(folder) if not name.startswith("_") and not _CLUTTER.match(name)]


def _is_blank(source: str) -> bool:
    """Whether it holds nothing but white space and a byte-order mark, in any Unicode encoding."""
    if (length := size(source)) > _LONGEST_BLANK or not fs.is_file(source):
        return not length
    return not is_brat(source) and not fs.read(source).strip(b" \t\r\n\0\x1a\xef\xbb\xbf\xff\xfe")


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
            if name == part or (fnmatch.fnmatchcase(name, part) and not _CLUTTER.match(name))
        ]
    return [path for path in found if fs.is_file(path) or is_stream(path)]
