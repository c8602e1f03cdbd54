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
_TYPE_PRIOR = 500
_TRIVIA_PRIOR = -400

# Each topic has the phrases that ask about it, and the words of the predicates that answer.
_TOPICS = [
    line.split("\t")
    for line in Path(__file__).with_name("topics.tsv").read_text("utf-8").splitlines()
    if not line.startswith("#")
]
_ASKS_FOR_NUMBER = "多少 多大 多高 多长 多重 多久 多快 多宽 多远 几个 几年 时候 哪年 哪一年 how.many how.much when"
DATE_TOPIC = 1  # The first topic's bit. An object such as 1984年 answers it too.
NUMBER_TOPIC = 1 << len(_TOPICS)  # Any object that starts with a digit answers it, whatever its predicate.
_CHARACTERS_SEARCHED = 40  # Only this much of a predicate is searched for a topic's words.


class Traits(NamedTuple):
    """For each fact: what its predicate is worth before any row is read, and a bit for each topic that it answers."""

    prior: Array
    topics: Array


class Cues(NamedTuple):
    """Where the texts use a phrase that asks about some topics, in text order."""

    start: Array
    topics: Array


def plain_predicate(predicate: str) -> str:
    """The form in which predicates are compared: `Is_A` and `is a` are one, and so are 星座 and 星 座."""
    return re.sub(r"[\s_]+", "", predicate).lower()


def is_among(predicates: pa.Array, names: tuple[str, ...]) -> Array:
    """Whether each of `predicates` is one of `names`, in their `plain` forms."""
    distinct = pc.dictionary_encode(predicates)
    wanted = set(map(plain_predicate, names))
    is_wanted = np.array(
        [plain_predicate(predicate) in wanted for predicate in distinct.dictionary.to_pylist()], np.bool_
    )
    return is_wanted[distinct.indices.to_numpy()]


def gives_type(predicate: str) -> bool:
    """Whether its object says what sort of thing the subject is, as that of `type` or 类别 does."""
    prior, _ = _traits(predicate)
    return prior == _TYPE_PRIOR


def traits_of(predicates: pa.Array) -> Traits:
    distinct = pc.dictionary_encode(predicates)
    traits = list(map(_traits, distinct.dictionary.to_pylist()))
    priors, topics = np.array(traits, np.int64).reshape(-1, 2).T
    numbers = distinct.indices.to_numpy()
    return Traits(priors.take(numbers), topics.take(numbers))


def find_cues(texts: Texts) -> Cues:
    """The longest asking phrase at each place of the folded `texts`, unless it is part of a longer Latin word."""
    phrases, topics = _asking_phrases()
    codes = texts.codes
    found = trie.find(phrases, codes)
    starts = np.flatnonzero(found.first >= 0)
    longest = found.first[starts]
    ends = starts + found.length[longest]
    in_word = word_characters()
    is_inside_word = in_word[codes[starts]] & (in_word[codes[starts - 1]] | in_word[codes[ends]])
    nodes = found.node[longest[~is_inside_word]]
    return Cues(starts[~is_inside_word], topics[nodes])


@lru_cache(maxsize=1 << 17)
def _traits(predicate: str) -> tuple[int, int]:
    """One predicate's prior and topics."""
    predicate = plain_predicate(predicate)
    prior = 0
    if _TYPE.search(predicate):
        prior = _TYPE_PRIOR
    elif _TRIVIA.search(predicate):
        prior = _TRIVIA_PRIOR
    searched = predicate[:_CHARACTERS_SEARCHED]
    topics = 0
    for length, topics_of_word in _answering_words().items():
        for start in range(len(searched) - length + 1):
            topics |= topics_of_word.get(searched[start : start + length], 0)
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
def _asking_phrases() -> tuple[Array, Array]:
    """A trie of the asking phrases, and each node's topics. A phrase has those of the phrases that begin it, too."""
    lines = [asking for asking, _ in _TOPICS] + [_ASKS_FOR_NUMBER]
    asked: list[tuple[str, int]] = []  # Each phrase, with its topic's bit.
    for topic, line in enumerate(lines):
        asked += [(phrase.replace(".", " "), 1 << topic) for phrase in line.split()]
    words = decode(pa.array([phrase for phrase, _ in asked]))
    phrases = np.zeros(trie.size_for(16 * trie.count_nodes(words)), np.int64)
    topics = np.zeros(len(phrases), np.int64)
    for node, (phrase, _) in zip(trie.insert(phrases, words), asked, strict=True):
        topics[node] = sum({bit for other, bit in asked if phrase.startswith(other)})
    return phrases, topics
