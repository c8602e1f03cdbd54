"""What predicates mean, as far as their wording shows: aliases, types, trivia, and the questions that they answer."""

import re
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg import trie
from kg.ragged import Array
from kg.scripts import word_characters
from kg.text import Texts, decode

ALIASES = (
    *("别名", "别称", "简称", "又名", "又称", "俗称", "中文别名", "曾用名", "旧称", "全称", "缩写"),
    *("alias", "aliases", "altLabel", "abbreviation", "also known as"),
    *("同义词", "synonym", "synonyms", "exact synonym", "hasExactSynonym", "alternative label", "alternative name"),
)

_TYPE = re.compile(
    "(类别|类型|分类|种类|领域|职业|义原|标签|属于|性质|上位词?)$"
    "|^(baidutag|tag|(rdf)?type|class|category|isa|(instance|subclass|kind)of|(instance)?hypernym|occupation|genre|domain)$"
    "|^(types|label|entity(type|label)|semantictypes?|parents?|broader|slimmappings)$"
)
_TRIVIA = re.compile(
    "笔画|部首|拼音|注音|五笔|页数|字数|开本|装帧|邮编|邮政|区号|电话|传真|网址|官网|编号|编码|代码|[中外英]文名|图片"
    "|isbn|url|website|image|caption|phone|postal|^id$"
)
_TYPE_PRIOR, _TRIVIA_PRIOR = 500, -400

_TOPICS = [
    line.split("\t")
    for line in Path(__file__).with_name("topics.tsv").read_text("utf-8").splitlines()
    if not line.startswith("#")
]
_ASKS_FOR_NUMBER = "多少 多大 多高 多长 多重 多久 多快 多宽 多远 几个 几年 时候 哪年 哪一年 how.many how.much when"
DATE_TOPIC = 1  # The first, which an object such as 1984年 answers too.
NUMBER_TOPIC = 1 << len(_TOPICS)  # Answered by an object that starts with a digit, whatever its predicate.


class Traits(NamedTuple):
    """For each fact: what its predicate is worth before any row is read, and a bit for each topic that it answers."""

    prior: Array
    topics: Array


class Cues(NamedTuple):
    """Where the texts use a phrase that asks about some topics, in text order."""

    start: Array
    topics: Array


def plain(predicate: str) -> str:
    """`Is_A` and `is a` are one predicate, and so are 星座 and 星 座."""
    return re.sub(r"[\s_]+", "", predicate).lower()


def is_among(predicates: pa.Array, names: tuple[str, ...]) -> Array:
    distinct, wanted = pc.dictionary_encode(predicates), set(map(plain, names))
    found = np.array([plain(predicate) in wanted for predicate in distinct.dictionary.to_pylist()], np.bool_)
    return found[distinct.indices.to_numpy()]


def gives_type(predicate: str) -> bool:
    """Whether its object says what sort of thing the subject is, as that of `type` or 类别 does."""
    return _traits(predicate)[0] == _TYPE_PRIOR


def traits_of(predicates: pa.Array) -> Traits:
    distinct = pc.dictionary_encode(predicates)
    table = np.array(list(map(_traits, distinct.dictionary.to_pylist())), np.int64).reshape(-1, 2)
    return Traits(*(column.take(distinct.indices.to_numpy()) for column in table.T))


def find_cues(texts: Texts) -> Cues:
    """`texts` are folded."""
    phrases, topics = _phrases()
    found = trie.find(phrases, texts.codes)
    start = np.flatnonzero(found.first >= 0)
    longest, in_word = found.first[start], word_characters()
    codes, end = texts.codes, start + found.length[longest]
    inside_word = in_word[codes[start]] & (in_word[codes[start - 1]] | in_word[codes[end]])
    return Cues(start[~inside_word], topics[found.node[longest[~inside_word]]])


@lru_cache(maxsize=1 << 17)
def _traits(predicate: str) -> tuple[int, int]:
    predicate = plain(predicate)
    prior = _TYPE_PRIOR if _TYPE.search(predicate) else _TRIVIA_PRIOR if _TRIVIA.search(predicate) else 0
    words = _answering_words()
    parts = (predicate[start : start + size] for size in words for start in range(min(len(predicate), 40) - size + 1))
    topics = 0
    for part in parts:
        topics |= words[len(part)].get(part, 0)
    return prior, topics


@cache
def _answering_words() -> dict[int, dict[str, int]]:
    """The topics of each word, by the word's length."""
    words: dict[int, dict[str, int]] = {}
    for topic, (_, answers) in enumerate(_TOPICS):
        for word in answers.split():
            of_length = words.setdefault(len(word), {})
            of_length[word] = of_length.get(word, 0) | 1 << topic
    return words


@cache
def _phrases() -> tuple[Array, Array]:
    """A trie of the asking phrases, and each node's topics. A phrase has those of the phrases that begin it, too."""
    lists = [*(asking for asking, _ in _TOPICS), _ASKS_FOR_NUMBER]
    asked = [(phrase.replace(".", " "), 1 << topic) for topic, line in enumerate(lists) for phrase in line.split()]
    words = decode(pa.array([phrase for phrase, _ in asked]))
    phrases = np.zeros(trie.size_for(16 * trie.count_nodes(words)), np.int64)
    topics = np.zeros(len(phrases), np.int64)
    for node, (phrase, _) in zip(trie.insert(phrases, words), asked, strict=True):
        topics[node] = sum({bit for other, bit in asked if phrase.startswith(other)})
    return phrases, topics
