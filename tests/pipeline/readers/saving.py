"""The same rows, as different programs save them."""

import csv
import io
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq


def delimited(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def workbook(rows):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(list(row))
    book.save(file)
    return file.getvalue()


def padded(rows):
    return [[*row, *[""] * (max(map(len, rows)) - len(row))] for row in rows]


TABLES = {
    "tsv": lambda rows: delimited(rows, delimiter="\t", lineterminator="\n"),
    "Excel's CSV": lambda rows: delimited(padded(rows)).encode("utf-8-sig"),
    "semicolons in GBK": lambda rows: delimited(padded(rows), delimiter=";").encode("gbk"),
    "Excel's Unicode text": lambda rows: delimited(padded(rows), delimiter="\t").encode("utf-16"),
    "xlsx": workbook,
}


def json_lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def cells(rows, spell):
    return [list(rows[0]), *([cell if isinstance(cell, str) else spell(cell) for cell in row.values()] for row in rows)]


# Of rows that are dicts with nested values.
RECORDS = {
    "json lines": json_lines,
    "json from Windows": lambda rows: json.dumps(rows, indent=1).replace("\n", "\r\n").encode("utf-8-sig"),
    "json in CSV": lambda rows: delimited(cells(rows, json.dumps)),
    "Python's repr in a workbook": lambda rows: workbook(cells(rows, repr)),
}


def hugging_face(columns, features):
    file, metadata = io.BytesIO(), {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.table(columns).replace_schema_metadata(metadata), file)
    return file.getvalue()
