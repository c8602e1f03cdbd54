"""Formats that we know and don't read. Each is refused by name, with a way out."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from kg.errors import InputError
from pipeline.readers.formats.archives import MAGIC

_BYTES_TRIED = 4096


class Unread(NamedTuple):
    """A refused format. `pattern` matches at the start of the file. `what` ends the sentence "The file is …"."""

    pattern: bytes
    what: str
    advice: str


BIOC = Unread(
    rb"(?s)(\xef\xbb\xbf)?\s*<.*(BioC\.dtd|<collection>\s*<source)",
    "in the BioC format, which isn't read",
    "Give the same corpus in the PubTator format, or as JSON Lines with a row for each passage:\n"
    '{"text": "We flew to Lund.", "spans": [{"start": 11, "end": 15, "text": "Lund", "type": "LOC"}]}',
)
# These are refused as graphs and as datasets alike. A particular kind of XML must come before XML in general.
NOT_DATA = (
    BIOC,
    Unread(rb"version https://git-lfs\.", "a Git LFS pointer, not the file that it points to", "Run git lfs pull."),
    Unread(
        rb'(?s)(\xef\xbb\xbf)?\s*<(?!.*<rdf:RDF)(.*<)?Ontology\s[^>]*xmlns="http://www.w3.org/2002/07/owl#"',
        "an ontology in OWL/XML",
        "Open it in Protégé, and save it as Turtle or RDF/XML.",
    ),
    Unread(
        rb"(?is)(\xef\xbb\xbf)?\s*(<!--.{0,500}?-->\s*)*<(!doctype\s+html|html[\s>]|head>|\?xml\s(?!.*rdf:RDF))",
        "a saved web page or an XML document",
        "Download the raw data file. Save an ontology as Turtle or RDF/XML.",
    ),
    Unread(rb"(?s).{257}ustar[\x00 ]", "a tar archive", "Unpack it, and give the files inside."),
    Unread(rb"\xd0\xcf\x11\xe0", "an old or encrypted Office file", "Save it as .xlsx or CSV."),
    Unread(
        rb"(?s)x[\x9c\xda].{0,200}?[\x00-\x08]",
        "packed with zlib, as spaCy's DocBin is",
        "If it is a DocBin, this writes it as docs.jsonl:\n"
        'python -c "import json, sys, spacy; '
        "docs = spacy.tokens.DocBin().from_disk(sys.argv[1]).get_docs(spacy.vocab.Vocab()); "
        "[print(json.dumps({'text': d.text, 'spans': [[e.start_char, e.end_char, e.label_] for e in d.ents]})) "
        'for d in docs]" FILE > docs.jsonl',
    ),
    Unread(rb"%PDF-", "a PDF document", "Give the data as TSV, CSV, JSON, Parquet or xlsx."),
    Unread(rb"Rar!\x1a|7z\xbc\xaf", "a RAR or 7z archive", "Unpack it, and give the files inside."),
    Unread(
        rb"(?s)\x80[\x02-\x05][\x95\]}(c]", "a Python pickle, which is never loaded", "Save the data as CSV or Parquet."
    ),
    Unread(b"|".join(MAGIC.values()), "an archive, a workbook or Parquet inside an archive", "Unpack the outer one."),
)


def refuse_formats(path: str, head: bytes, formats: Iterable[Unread]) -> None:
    """Raise if the file that begins with `head` is in one of `formats`."""
    for pattern, what, advice in formats:
        if re.match(pattern, head[:_BYTES_TRIED]):
            raise InputError(f"{path} is {what}.\n{advice}")
