"""What predicates mean, as far as their wording shows: aliases, types, trivia, and the questions that they answer."""

import re
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg import trie
from kg.arrays import Array
from kg.text import Texts, decode, word_characters

ALIASES = (
    *("别名", "别称", "简称", "又名", "又称", "俗称", "中文别名", "曾用名", "旧称", "全称", "缩写"),
    *("alias", "aliases", "altLabel", "abbreviation", "also known as"),
)

_TYPE = re.compile(
    "(类别|类型|分类|种类|领域|职业|义原|标签|属于|性质|上位词?)$"
    "|^(baidutag|tag|(rdf)?type|class|category|isa|(instance|subclass|kind)of|(instance)?hypernym|occupation|genre|domain)$"
)
_TRIVIA = re.compile(
    "笔画|部首|拼音|注音|五笔|页数|字数|开本|装帧|邮编|邮政|区号|电话|传真|网址|官网|编号|编码|代码|[中外英]文名|图片"
    "|isbn|url|website|image|caption|phone|postal|^id$"
)
_TYPE_PRIOR, _TRIVIA_PRIOR = 500, -400

# A row that uses one of the phrases asks for a predicate that holds one of the words. Spaces in a phrase are dots.
_TOPICS = (
    ("时候 何时 哪年 哪一年 哪天 哪一天 几月 几号 时间 日期 年代 时期 when", "时间 日期 年份 年代 年月 时期 时代 朝代 生日 生卒 date year time"),
    ("哪里 哪儿 在哪 地方 何处 何地 位于 位置 地址 地点 城市 where", "地点 地址 位置 所在 位于 地区 产地 出生地 坐落 分布 城市 场馆 区域 发源 location place"),
    ("哪里人 哪的人 哪人 地方的人 地方人 老家 家乡 故乡 籍贯 出生", "籍贯 祖籍 出生地 家乡 故乡 国籍 birthplace"),
    ("哪国 个国家 什么国家 哪个国 country", "国籍 国家 产地 地区 country nationality"),
    ("多久 多长时间 多少年 几年 多少天 how.long", "时长 时间 片长 寿命 周期 期限 任期 保质期 学制 duration"),
    ("谁写 写的 所写 所著 编写 创作 作者 who.wrote", "作者 编剧 原作 著 作词 填词 主编 author writer"),
    ("谁唱 唱的 演唱 歌手 who.sang", "歌手 演唱 原唱 singer artist"),
    ("谁演 演的 扮演 出演 演员", "主演 演员 饰演 扮演 starring"),
    ("谁拍 拍的 执导 导的", "导演 director"),
    ("创办 创立 创建 建立 成立 建成 建造 发明 提出 founded", "创始 创办 创立 创建 成立 建立 始建 建成 竣工 发明 提出 founder"),
    ("领导 老板 负责 掌管 头儿", "领导 负责人 董事长 总裁 总经理 法人 校长 院长 主席 主管 leader"),
    ("公司 厂家 哪家 生产 制造 开发 出品 发行 出版 牌子", "公司 商 厂 企业 品牌 单位 出版社 company manufacturer publisher"),
    ("多少钱 价格 价钱 售价 花费 费用 收费 贵不 how.much", "价 费 耗资 投资 消费 票 成本 price cost"),
    ("多大 大小 尺寸 面积 规模 how.big", "面积 尺寸 大小 规格 容量 规模 年龄 体积 占地 size area"),
    ("多高 高度 身高 how.tall how.high", "高 海拔 height elevation"),
    ("多长 长度 多远", "长 里程 距离 length"),
    ("多重 重量 几斤 多少斤 how.heavy", "重 质量 排水量 weight mass"),
    ("多快 速度 how.fast", "速 speed"),
    ("多少人 几个人 人数 人口 how.many.people", "人口 人数 员工 学生 population"),
    ("又叫 还叫 也叫 别的名 其他名 别名 别称 外号 绰号 称为 叫做 叫法 称呼 名字", "别名 别称 又名 又称 简称 外号 绰号 昵称 俗称 名称 原名 本名 alias"),
    ("英文 英语 外文 外语 外国名", "英文 外文 英语 english"),
    ("怎么读 读音 怎么念 发音 怎么拼", "拼音 读音 发音 注音 pronunciation"),
    ("意思 含义 定义 解释 指的 是指 意义 mean", "释义 解释 含义 涵义 定义 意思 意为 词义 概念 是指 简介 meaning definition"),
    ("类型 种类 哪种 哪类 什么类 一类 类别 what.kind", "类 型 性质 题材 风格 标签 type kind"),
    ("属于 隶属 归谁 上级 belong", "属 上级 归 partof"),
    ("怎么做 做法 方法 如何 怎样 how.to", "方法 做法 工艺 步骤 用法 方式 method"),
    ("干什么 做什么 干嘛 工作 职业 从事 身份 职位", "职业 职务 职位 身份 职责 职能 经营 业务 用途 occupation"),
    ("什么用 用来 用于 作用 用处 用途 好处 功效 功能 治疗 治什么 used.for", "用途 作用 功能 功效 主治 适应 应用 适用 usedfor"),
    ("材料 原料 做的 做成 制成 组成 成分 食材 made.of", "材 料 成分 成份 组成 构成 material madeof"),
    ("出自 来自 出处 来源 源于 起源", "出处 出自 来源 起源 登场 源 origin source"),
    ("为什么 原因 导致 引起 why", "原因 病因 起因 成因 cause"),
    ("喜欢 爱好 兴趣 擅长 特长", "爱好 兴趣 喜 特长 擅长 特技 hobby"),
    ("爸爸 父亲 老爸 father", "父 father"),
    ("妈妈 母亲 老妈 mother", "母亲 生母 父母 mother"),
    ("老婆 老公 妻子 丈夫 嫁给 结婚 爱人 配偶 married", "配偶 妻 夫 spouse"),
    ("孩子 儿子 女儿 子女", "子女 儿子 女儿 后代 child"),
    ("毕业 学校 大学 读书 上学", "院校 学校 毕业 母校 学历 education"),
    ("去世 死的 逝世 死于 死亡 died", "逝世 去世 死 卒 death"),
    ("男的 女的 男是 男生 女生 男还是", "性别 gender"),
    ("属相 属什么 生肖", "生肖 属相"),
    ("得过 获得 获奖 奖项 成就 荣誉", "奖 荣誉 成就 award"),
    ("味道 口味 好吃 口感", "味 口感 taste"),
)  # fmt: skip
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
    asked = [(phrase.replace(".", " "), 1 << topic) for topic, some in enumerate(lists) for phrase in some.split()]
    words = decode(pa.array([phrase for phrase, _ in asked]))
    phrases = np.zeros(trie.size_for(16 * trie.count_nodes(words)), np.int64)
    topics = np.zeros(len(phrases), np.int64)
    for node, (phrase, _) in zip(trie.insert(phrases, words), asked, strict=True):
        topics[node] = sum({bit for other, bit in asked if phrase.startswith(other)})
    return phrases, topics
