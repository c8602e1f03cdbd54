"""Add facts to texts in your own program: python service.py STORE TOKENIZER TEXT…"""

import sys

from cagbert import Injector


def main(store: str, tokenizer: str, *texts: str) -> None:
    injector = Injector(store, tokenizer, max_facts=2)
    for row in injector.inject(texts):
        facts = [f"{fact['subject']} {fact['predicate']} {fact['object']}" for fact in row["facts"]]
        print(row["text_a"], facts, f"{len(row['input_ids'])} tokens")


if __name__ == "__main__":
    main(*sys.argv[1:])
