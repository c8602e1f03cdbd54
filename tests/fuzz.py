"""Mutation fuzzing of the readers. The tests run a few hundred cases; for a long run:

    NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(mktemp -d) python -m tests.fuzz delimited --seconds 600

Whatever the bytes, a reader must give an `InputError` or rows, and the same rows wherever the file is cut.
"""

import argparse
import bz2
import contextlib
import gzip
import io
import itertools
import json
import random
import tempfile
import time
import traceback
import zipfile
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

from kg.errors import InputError
from kg.filters import filter_triples
from pipeline.readers.datasets.files import inspect_dataset
from pipeline.readers.datasets.rows import read_rows
from pipeline.readers.formats.delimited import Delimited
from pipeline.readers.graphs import files as graphs
from pipeline.settings import GraphSettings, ReadSettings

ROWS = [{"id": n, "text": f'李白说"好"，第{n}次\n换行', "label": ["心", "肺"][: n % 2 + 1]} for n in range(6)]
TSV = "label\ttext_a\n" + "".join(f"{n % 2}\t北京的酒店很好{n}\n" for n in range(8))
SPLICES = [
    *(character.encode() for character in '"\t,;\n\r {}[]:\\<>_.@#-'),
    *(b'""', b"\r\n", b"\n\n", b"|||", b"$$", b"\0", b"\xff", b"\xef\xbb\xbf", b"\xe4\xb8", b"\\ud800", b"\\u0000"),
    *(b"null", b"1e999", b"[]", b"{}", b"B-", b" O", b"%ff", b"&#0;", b"&#xD800;", b"label", b"text", b"sep=;\n"),
    *(character.encode() for character in "北😀\u2028\u3000²"),
]


def packed_seeds():
    archive, workbook, parquet = io.BytesIO(), io.BytesIO(), io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("train.tsv", TSV)
    book = openpyxl.Workbook()
    for line in TSV.splitlines():
        book.active.append(line.split("\t"))
    book.save(workbook)
    pq.write_table(pa.Table.from_pylist(ROWS), parquet)
    plain = TSV.encode()
    packed = [gzip.compress(plain), bz2.compress(plain), pa.compress(plain, "zstd", asbytes=True)]
    encoded = [TSV.encode(name) for name in ("utf-16", "utf-16-be", "gb18030")]
    return [*packed, *encoded, archive.getvalue(), workbook.getvalue(), parquet.getvalue()]


SEEDS = {
    "delimited": lambda: [
        TSV,
        'id,text,label\r\n1,"冠军\n亚军",a\r\n2,"他说""好""",b\r\n3,plain,a\r\n',
        'title\n\nlabel\ttext\n1\t"两行\n文字"\n0\t"引号""内"\n1\t普通\n',
        "李白 ||| 朝代 ||| 唐\n杜甫 ||| 字 ||| <a>子美</a>&amp;\n",
        "实体,属性,值\n李白（诗人）,朝代,唐\n杜甫,字,子美\n",
        "name,别名,症状\n感冒,伤风,\"发热,咳嗽\"\n肺炎,,['发热' '胸痛']\n哮喘,#N/A,气喘、咳嗽\n",
        'n.name,type(r),m.name\n"""李白""","""朝代""","""唐"""\n',
        "text,心,肺\n胸闷,1,0\n咳嗽,0,1\n气短,1,1\n",
        "胸闷\t心\t肺\n咳嗽\t肺\n心烦\t心\n气短\t肺\t心\n",
        "__label__心 __label__肺 胸闷\n__label__肺 咳嗽\n",
        "text,label\n" + "去北京玩,\"[{'start': 1, 'end': 3, 'labels': ['LOC'], 'text': '北京'}]\"\n" * 3,
        "".join(f"甲{n}\t乙\t{n / 7:.2f}\n" for n in range(9)),
        "谁是李白？\t一位诗人\t1\n谁是李白？\t一座山\t0\n杜甫是谁？\t也是诗人\t1.0\n",
    ],
    "json": lambda: [
        "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS),
        json.dumps(ROWS),
        json.dumps({"name": "x", "data": ROWS}, indent=1),
        "".join(json.dumps(row, indent=1) for row in ROWS),
        '["李白","朝代","唐"]\n["杜甫","字","子美"]\n',
        '{"text":"去北京玩","entities":[{"start":1,"end":3,"type":"LOC"}]}\n' * 3,
        '{"text":"去北京玩","label":{"LOC":{"北京":[[1,2]]}}}\n{"text":"玩","label":{}}\n' * 2,
        '{"data":{"text":"好"},"annotations":[{"result":[{"from_name":"a","value":{"choices":["心"]}}]}]}\n' * 3,
        '{"text":"a b","tokens":["a","b"],"spans":[[0,1,"X"],["b","Y"]],"answer":"accept"}\n' * 3,
        '{"text":"胸闷","labels":[1,0,1]}\n{"text":"咳嗽","labels":[0,0,1]}\n',
        '{"tokens":["去","北京"],"tags":["O","B-LOC"]}\n' * 3,
    ],
    "conll": lambda: [
        "-DOCSTART- -X- O\n\n" + "Ada NNP B-PER\nLee NNP I-PER\nruns VBZ O\n\n" * 4,
        "去\tO\n北\tB-LOC\n京\tE-LOC\n\n" * 4,
        "text_a\tlabel\n" + "去 北 京 玩\tO B-LOC I-LOC O\n" * 4,
        "# id 1\n1\tNew York\tB-Place name\tO\n2\t#\tO\tB-X\n3\tnow\tO\tO\n\n" * 4,
        "sentence,word,tag\n" + "1,We,O\n,saw,O\n,Lund,B-LOC\n2,Go,O\n" * 3,
        "9|t|Fen fever.\n9|a|It eased.\n9\t0\t9\tFen fever\tDisease\tX1|X2\n9\tCID\tX0\tX1\n\n" * 3,
        "去/o 杭州/ns [星禾/nz 书局/n]nt\n" * 3,
        "We saw <LOC>Lund</LOC> today\n" * 3,
    ],
    "rdf": lambda: [
        '<http://x.example/%E6%9D%8E%E7%99%BD> <http://x.example/p#era> "\\u5510"@zh .\n'
        '_:b1 <http://x.example/p> <http://x.example/o> .\n# note\n<http://x.example/ab> <p> "1"^^<t> .\n' * 2,
        '@prefix : <http://x.example/> .\n:李白 a :诗人 ; :朝代 "唐"@zh ;\n  :友 :杜甫 , [ :字 "子美" ] .\n',
        '<rdf:RDF xmlns="http://x.example/" xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">\n'
        '<诗人 rdf:about="#李白"><朝代>唐</朝代></诗人></rdf:RDF>\n',
        "/a/[/r/IsA/,/c/en/cat/,/c/en/pet/]\t/r/IsA\t/c/en/house_cat/n\t/c/zh/宠物\t{}\n" * 4,
    ],
    "packed": packed_seeds,
}


def mutate(seeds, chooser):
    data = chooser.choice(seeds)
    data = bytearray(data.encode() if isinstance(data, str) else data)
    for _ in range(chooser.choice([1, 1, 2, 4, 10])):
        at = chooser.randrange(len(data) + 1)
        end = at + chooser.choice([0, 0, 1, 1, 3, 20, len(data)])
        other = chooser.randrange(len(data) + 1)
        data[at:end] = chooser.choice([b"", chooser.choice(SPLICES), chooser.randbytes(1), data[other : other + 30]])
    return bytes(data)


def read_dataset(file, size):
    rows, rejected = [], []
    for piece in file.table.pieces(size):
        read = read_rows(piece.syntax.parse(piece.data, file.table.path, piece.first_line), file.layout)
        table = pa.table({**read.columns, "line": read.lines})
        table.validate(full=True)
        rows += table.to_pylist()
        rejected += read.rejected
    return rows, sorted(rejected)


def read_graph(file, size):
    rows, rejected = [], []
    for piece in file.table.pieces(size):
        read = file.reader.read(piece.syntax.parse(piece.data, file.table.path, piece.first_line))
        kept = filter_triples(read.triples, paper=False)[0]
        kept.validate(full=True)
        rows += kept.drop_columns("name").to_pylist()
        rejected += read.malformed
    assert not any(set(cell) & set("\t\n\0") or not cell for row in rows for cell in row.values())
    return rows, sorted(rejected)


def check(path, size):
    """Read `path` as a dataset and as a graph; return how many of the two it could be read as."""
    readings = [
        (lambda: inspect_dataset([str(path)], ReadSettings(), None)[0], read_dataset),
        (lambda: graphs.inspect_graph(str(path), GraphSettings()), read_graph),
    ]
    readable = 0
    for inspect, read in readings:
        with contextlib.redirect_stderr(io.StringIO()):
            try:
                file = inspect()
                file.describe()
                whole = read(file, 1 << 20)
            except InputError:
                continue
            # A TSV whose quoting is still open is settled piece by piece, so the cuts may matter.
            if not (isinstance(file.table.syntax, Delimited) and file.table.syntax.quoted is None):
                cut = read(file, size)  # A refusal here is a fault.
                assert cut == whole, [
                    (a, b) for x, y in zip(cut, whole, strict=True) for a, b in itertools.zip_longest(x, y) if a != b
                ]
            readable += 1
    return readable


def cases(parser, seed):
    chooser, seeds = random.Random(seed), SEEDS[parser]()
    while True:
        yield mutate(seeds, chooser), chooser.choice([7, 30, 90, 200])


def main():
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("parser", choices=SEEDS)
    flags.add_argument("--seconds", type=float, default=600)
    flags.add_argument("--seed", type=int, default=1)
    arguments = flags.parse_args()
    deadline, failures, count = time.monotonic() + arguments.seconds, set(), 0
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "case")
        for data, size in itertools.takewhile(
            lambda _: time.monotonic() < deadline, cases(arguments.parser, arguments.seed)
        ):
            path.write_bytes(data)
            count += 1
            try:
                check(path, size)
            except Exception as error:
                frames = traceback.extract_tb(error.__traceback__)
                last = [frame for frame in frames if "site-packages" not in frame.filename][-1]
                if (place := (type(error).__name__, last.name, last.lineno)) not in failures:
                    failures.add(place)
                    print(place, f"{error!s:.400}", f"cut at {size}: {data!r}", flush=True)
    print(f"{arguments.parser}: {count:,} cases, {len(failures)} kinds of failure")
    return bool(failures)


if __name__ == "__main__":
    raise SystemExit(main())
