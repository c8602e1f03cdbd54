"""Which files a job reads: paths, globs, and the splits of a folder.

A dataset's *source* is one file, or brat's documents: a folder of them, or an .ann file with its .txt.
"""

import fnmatch
import posixpath
import re

from kg.errors import ChangedInputError, InputError
from pipeline.settings import SPLITS, UNLABELLED, DatasetSettings
from pipeline.storage import fs
from pipeline.storage.folders import is_stream
from pipeline.support import console

NO_DATASET = "No dataset was given.\nGive a folder with --input, or files with --train, --dev and --test."
_SPLIT_OF = {"train": "train", "training": "train", "训练集": "train", "test": "test", "测试集": "test"}
_SPLIT_OF |= dict.fromkeys(["dev", "val", "valid", "validation", "验证集"], "dev")
_ENDING = r"(?:\.(?:tsv|csv|txt|jsonl?|ndjson|parquet|xlsx|conll|iob2?|pubtator|bio|bmes|char|data|gz|bz2|zst|xz|zip))*"
# The name of a split's file, such as reviews_train-00001-of-00004.jsonl.gz.
_SPLIT_FILE = re.compile(
    rf"(?i)(?:(?P<prefix>.+)[-_.])??(?P<split>{'|'.join(_SPLIT_OF)})"
    rf"(?P<number>[-_.]?\d[\d_-]*(?:of-\d+[-\w]*)?)?(?P<ending>{_ENDING})"
)

_CLUTTER = re.compile(r"(?i)\.|~\$|(eh)?thumbs\.db$|desktop\.ini$")
_BRAT_ENDINGS = (".ann", ".txt", ".conf")
_JUDGEMENTS = "qrels"  # BEIR keeps its splits in a folder of this name, beside the texts that their ids stand for.
_MOST_BLANK_BYTES = 1 << 16


def expand(patterns: tuple[str, ...], flag: str) -> list[str]:
    """The files that paths and globs name, in the order given, each glob's sorted, and none twice."""
    files = []
    for pattern in patterns:
        for path in _files_named(pattern, flag):
            if is_stream(path) and not fs.is_file(path):
                raise InputError(
                    f"{path} is a pipe or a device, and an input is read more than once.\n"
                    f"Save its content to a file, and give that to {flag}."
                )
            files.append(path)
    return _without_repeats(files)


def expand_folders(patterns: tuple[str, ...], flag: str, output: str | None = None) -> list[str]:
    """The sources that paths and globs name. A folder stands for all the visible files under it, in order of name.

    What lies in the job's `output` is no input, though a glob or a link leads to it.
    """
    sources = []
    for pattern in patterns:
        if fs.is_folder(pattern):
            sources += _sources_under(pattern)
        else:
            sources += _expand_dataset((pattern,), flag)
    if output:
        sources = [source for source in sources if not fs.is_within(source, output)]
    if not sources:
        raise InputError(f"{console.listed_paths(patterns)} holds no file to read.\nCheck the path given to {flag}.")
    brat_files = {fs.resolved(path) for source in filter(is_brat, sources) for path in files_of(source)}
    return [source for source in _without_repeats(sources) if is_brat(source) or fs.resolved(source) not in brat_files]


def find_splits(settings: DatasetSettings) -> dict[str, list[str]]:
    """Each split's sources. A split's own flag wins over the folder."""
    sources = {}
    for split in SPLITS:
        patterns = getattr(settings, split)
        if patterns and split == UNLABELLED:
            sources[split] = expand_folders(patterns, f"--{split}", settings.output)
        elif patterns:
            sources[split] = _expand_dataset(patterns, f"--{split}")
    if settings.input:
        sources = _splits_in_folder(settings.input, set(sources)) | sources
    if not sources:
        raise InputError(NO_DATASET)
    shares = settings.shares()
    if shares:
        advice = "A split that has files takes a 0."
        if "train" not in sources:
            raise InputError(f"--split divides the train files, but there is none.\n{advice}")
        for split in SPLITS[1:]:
            if split in sources and split in shares:
                raise InputError(f"--split divides the train files, but a {split} file is given too.\n{advice}")
        sources |= dict.fromkeys(shares, sources["train"])
    return {split: sources[split] for split in SPLITS if split in sources}


def split_named(name: str) -> str:
    """The split that a name such as `validation` stands for."""
    split = _SPLIT_OF.get(str(name).lower())
    if split is None:
        raise InputError(f"{name} is not a split's name.\nGive the tables as train, dev and test.")
    return split


def is_brat(source: str) -> bool:
    """Whether it is a folder with .ann files in it, or one of those with its .txt beside it."""
    if fs.is_folder(source):
        return any(name.endswith(".ann") for name in _visible_names(source))
    return source.endswith(".ann") and fs.is_file(f"{source[:-4]}.txt")


def files_of(source: str) -> list[str]:
    """The files that are read for one of a dataset's sources."""
    if fs.is_folder(source):
        documents = [path for path in _files_under(source) if path.endswith((".ann", ".txt"))]
        return sorted(_without_repeats(documents))
    if is_brat(source):
        return [source, f"{source[:-4]}.txt"]
    if posixpath.basename(fs.absolute(_folder_of(source))) == _JUDGEMENTS:
        collection = posixpath.dirname(fs.absolute(_folder_of(source)))
        names = fs.names_in(collection)
        texts = [name for stem in ("queries.", "corpus.") for name in names if name.startswith(stem)]
        return [source, *(fs.join(collection, name) for name in texts)]
    return [source]


def size(source: str) -> int:
    return sum(fs.size(path) or 0 for path in files_of(source))


def stamps(source: str) -> list[tuple[int | None, int | None]]:
    return [fs.stamp(path) for path in files_of(source)]


def digests(sources: list[str]) -> list[str | None]:
    """The SHA-256 of each source that is a file; of any other, a hash of its files' names and contents."""
    files_by_source = [files_of(source) for source in sources]
    all_files = [path for files in files_by_source for path in files]
    digest_of = dict(zip(all_files, fs.sha256_of_each(all_files), strict=True))
    hashes = []
    for source, files in zip(sources, files_by_source, strict=True):
        if files == [source]:
            hashes.append(digest_of[source])
            continue
        folder = posixpath.dirname(source) if source in files else source
        named_digests = [(posixpath.relpath(path, folder or "."), digest_of[path]) for path in files]
        hashes.append(fs.fingerprint(named_digests))
    return hashes


def changed_error(source: str) -> ChangedInputError:
    return ChangedInputError(f"{source} changed while it was being read.\nRun the command again.")


def without_empty(paths: list[str]) -> list[str]:
    """The sources that hold anything. An empty one among several, as on a day without data, only gets a warning."""
    filled = [path for path in paths if not _is_blank(path)]
    if not filled:
        raise InputError(f"{console.listed_paths(paths)} is empty.\nAdd rows, or leave the file out.")
    if len(filled) < len(paths):
        empty = [path for path in paths if path not in filled]
        console.warn(f"{console.listed_paths(empty)} is empty.")
    return filled


def _is_blank(source: str) -> bool:
    """Whether it holds nothing but white space and a byte-order mark, in any Unicode encoding."""
    length = size(source)
    if length > _MOST_BLANK_BYTES or not fs.is_file(source):
        return length == 0
    return not is_brat(source) and not fs.read(source).strip(b" \t\r\n\0\x1a\xef\xbb\xbf\xff\xfe")


def _expand_dataset(patterns: tuple[str, ...], flag: str) -> list[str]:
    """The sources that paths and globs name. The only folders among them are those of brat's documents."""
    found = []
    for pattern in patterns:
        if is_brat(pattern):
            found.append(pattern)
        else:
            found += expand((pattern,), flag)
    for folder in filter(fs.is_folder, found):
        unread = _other_than_brat(_files_under(folder))
        if unread:
            console.warn(f"{folder} is read as brat's documents, and so without {console.listed_paths(unread)}.")

    given = {fs.absolute(path): path for path in _without_repeats(found)}
    # A glob that takes all of a folder's annotations stands for the folder, so that it isn't a shard for each.
    whole_folders = set()
    for folder in {_folder_of(path) for path in found if path.endswith(".ann")}:
        annotations = [path for path in files_of(folder) if path.endswith(".ann")]
        if all(fs.absolute(path) in given for path in annotations):
            whole_folders.add(folder)
    sources = []
    for path in given.values():
        is_annotated_text = path.endswith(".txt") and fs.absolute(f"{path[:-4]}.ann") in given
        if _folder_of(path) in whole_folders and path.endswith(_BRAT_ENDINGS):
            sources.append(_folder_of(path))
        elif not is_annotated_text:
            sources.append(path)
    return list(dict.fromkeys(sources))


def _sources_under(folder: str) -> list[str]:
    """The sources at any depth of a folder. If most of its texts have an .ann file, they are all one source."""
    files = _files_under(folder)
    texts = sum(path.endswith(".txt") for path in files)
    annotations = sum(path.endswith(".ann") for path in files)
    if 2 * annotations > texts and is_brat(folder):
        return [folder, *_other_than_brat(files)]
    if annotations:
        return [path for path in files if not path.endswith(".conf")]
    return files


def _splits_in_folder(folder: str, given_splits: set[str]) -> dict[str, list[str]]:
    """The sources of each split that has files in the folder of --input, and isn't among the `given_splits`."""
    if not fs.is_folder(folder):
        problem = "is a file" if fs.is_file(folder) else "does not exist"
        raise InputError(f"{folder} {problem}.\nGive --input a folder, or name files with --train, --dev and --test.")
    if fs.is_folder(fs.join(folder, _JUDGEMENTS)):
        folder = fs.join(folder, _JUDGEMENTS)
    names = _visible_names(folder)
    matches = [match for match in map(_SPLIT_FILE.fullmatch, names) if match]
    if is_brat(folder) and not any(fs.is_folder(fs.join(folder, match[0])) for match in matches):
        return {"train": [folder]}
    if not matches:
        raise InputError(
            f"{folder} has no train, dev or test file (found: {console.listed(names) or 'nothing'}).\n"
            "Name the files with --train, --dev and --test."
        )

    sources_of = {}
    for split in set(SPLITS) - given_splits:
        of_split = [match for match in matches if _SPLIT_OF[match["split"].lower()] == split]
        split_names = [match[0] for match in of_split]
        # Numbered parts of one name belong together. train.tsv beside train.csv is more likely the same rows twice.
        series = {(match["prefix"], match["split"], bool(match["number"]), match["ending"]) for match in of_split}
        if len(series) > 1:
            listed = console.listed(split_names)
            raise InputError(f"{folder} has more than one {split} file ({listed}).\nChoose with --{split}.")
        sources = [source for name in split_names for source in _sources_in(fs.join(folder, name))]
        if sources:
            sources_of[split] = _expand_dataset(tuple(sources), "--input")

    other_names = [name for name in names if not _SPLIT_FILE.fullmatch(name)]
    unread = [name for name in other_names if re.search("(?i)train|dev|valid|test", name)]
    if unread:
        console.warn(f"{folder} also holds {console.listed(unread)}, which --input doesn't read.")
    return sources_of


def _sources_in(path: str) -> list[str]:
    """The path itself if it is a source, and else the files directly in that folder."""
    if not fs.is_folder(path) or is_brat(path):
        return [path]
    inside = [fs.join(path, name) for name in _visible_names(path)]
    return [file for file in inside if not fs.is_folder(file)]


def _files_under(folder: str, above: frozenset[str] = frozenset()) -> list[str]:
    """The visible files at any depth. A link to one of the folders `above` leads to nothing new."""
    place = fs.resolved(folder)
    if place in above:
        return []
    files = []
    for name in _visible_names(folder):
        path = fs.join(folder, name)
        if fs.is_folder(path):
            files += _files_under(path, above | {place})
        else:
            files.append(path)
    return files


def _visible_names(folder: str) -> list[str]:
    """A folder's names, without hidden files, Office's lock files, markers such as _SUCCESS, and Windows' own files."""
    return [name for name in fs.names_in(folder) if not name.startswith("_") and not _CLUTTER.match(name)]


def _other_than_brat(paths: list[str]) -> list[str]:
    return [path for path in paths if not path.endswith(_BRAT_ENDINGS)]


def _folder_of(path: str) -> str:
    return posixpath.dirname(path) or "."


def _without_repeats(paths: list[str]) -> list[str]:
    """The paths, with only the first of those that lead to one place."""
    firsts: dict[str, str] = {}
    for path in paths:
        firsts.setdefault(fs.resolved(path), path)
    return list(firsts.values())


def _files_named(pattern: str, flag: str) -> list[str]:
    """The file at a path, or the files that a glob matches. It is an error if there is none."""
    if fs.is_file(pattern) or is_stream(pattern):
        return [pattern]
    matches = _glob(pattern)
    if matches:
        return matches
    if fs.is_folder(pattern):
        problem = "is a folder, not a file"
    elif _is_glob(pattern):
        problem = "matches no file"
    else:
        problem = "does not exist"
    raise InputError(f"{pattern} {problem}.\nCheck the path given to {flag}.")


def _is_glob(pattern: str) -> bool:
    return any(sign in pattern for sign in "*?[")


def _glob(pattern: str) -> list[str]:
    parts = pattern.split("/")
    first_glob = next((index for index, part in enumerate(parts) if _is_glob(part)), None)
    if first_glob is None:
        return []
    found = ["/".join([*parts[:first_glob], ""])]
    for part in parts[first_glob:]:
        folders = [folder for folder in found if fs.is_folder(folder or ".")]
        found = []
        for folder in folders:
            for name in fs.names_in(folder or "."):
                if name == part or (fnmatch.fnmatchcase(name, part) and not _CLUTTER.match(name)):
                    found.append(fs.join(folder, name))
    return [path for path in found if fs.is_file(path) or is_stream(path)]
