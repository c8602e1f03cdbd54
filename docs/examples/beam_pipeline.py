"""Add facts inside your own Beam pipeline: python beam_pipeline.py STORE TOKENIZER TEXT_FILE OUTPUT_FILE"""

import json
import sys

import apache_beam as beam

from cagbert import InjectKnowledge


def main(store: str, tokenizer: str, texts: str, output: str) -> None:
    with beam.Pipeline("FnApiRunner") as pipeline:
        (
            pipeline
            | beam.io.ReadFromText(texts)
            | InjectKnowledge(store, tokenizer, max_facts=2)
            | beam.Map(json.dumps)
            | beam.io.WriteToText(output, shard_name_template="")
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
