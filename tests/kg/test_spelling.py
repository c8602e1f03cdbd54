"""Names match as people write them, and those that must stay apart do."""

import json
import random
import re
import unicodedata

import numpy as np
import pyarrow as pa
import pytest

from kg import spelling
from kg.linking import MentionFinder
from kg.text import decode
from pipeline import explain, load_kg
from pipeline.api import Injector
from pipeline.inspect_store import main as kg_main
from tests.pipeline.support import opened
from tests.support import ROOT, generated_texts, mentioned, read_json, shard_rows, succeed, triples, write

# A text, with brackets round each mention; and the names that these are, in order.
SPELLINGS = [
    ("⟦Orsk’s palsy⟧ and ⟦Orsk ' s palsy⟧, or ⟦ORSK`S PALSY⟧", ["Orsk's palsy"] * 3),
    ("⟦Orsk 's  palsy⟧", ["Orsk's palsy"]),
    ("⟦Graves ' disease⟧, ⟦Graves’ disease⟧ and ⟦Ross's sign⟧", ["Graves disease", "Graves disease", "Ross sign"]),
    *((f"⟦IL{dash}6⟧ rose", ["IL-6"]) for dash in ["-", "‐", "‑", "–", "—", "−", "－", " - ", " ", "\xa0"]),
    ("⟦heart \t failure⟧, ⟦heart-failure⟧, ⟦heart-\nfailures⟧ .", ["heart failure"] * 3),
    ("⟦heart fai\xadlure⟧\u200b", ["heart failure"]),
    ("( ⟦2 , 4 - dinol⟧ ) ⟦[ 3H ] - dinol⟧ ⟦C + +⟧", ["2,4-dinol", "[3H]-dinol", "C++"]),
    ("⟦TNF-α⟧, ⟦NF-kappaB⟧, ⟦beta blockers⟧, ⟦μ-opioid⟧", ["TNF-alpha", "NF-κB", "β-blocker", "mu opioid"]),
    ("⟦Meniere disease⟧, ⟦Menière disease⟧, ⟦Me\u0301nie\u0300re disease⟧", ["Ménière disease"] * 3),
    ("⟦Sjögren⟧ ⟦Sjøgren⟧ ⟦cafe\u0301⟧ ⟦cafés⟧", ["Sjogren", "Sjogren", "cafe", "cafe"]),
    ("⟦ﬁbrosis⟧, ⟦Strasse⟧, ⟦CO₂⟧ 和⟦Ⅱ型糖尿病⟧", ["fibrosis", "Straße", "CO2", "II型糖尿病"]),
    ("😀α ⟦迈克尔 · 乔丹⟧", ["迈克尔·乔丹"]),
]
ACRONYMS = [
    ("The plan was to map all of who came, with hearing ⟦aids⟧", ["aid"]),
    ("⟦WHO⟧ says that ⟦ALL⟧ and ⟦AIDS⟧ are not ⟦NEW⟧", ["WHO", "ALL", "AIDS", "NEW"]),
    ("Who? All. Two cats, some news, the NEWS, il-6", []),
    ("⟦CATs⟧ and the ⟦ＣＡＴ⟧'s dose", ["CAT", "CAT"]),
    ("⟦MIs⟧ and ⟦UTIs⟧, not utis or UTIS", ["MI", "UTI"]),
    ("⟦RAM⟧, a ⟦ram⟧, a ⟦Ram⟧, two ⟦RAMS⟧", ["RAM", "ram", "ram", "ram"]),
    ("⟦HEART FAILURES⟧ AND ⟦anxiety⟧, ⟦p53⟧", ["heart failure", "ANXIETY", "P53"]),
    ("吃⟦维生素c⟧，做⟦ct检查⟧", ["维生素C", "CT检查"]),
    ("A ⟦doe⟧ does", ["doe"]),
]
APART = [
    ("⟦C++⟧, C, C#, ⟦Rh-⟧ blood, Rh+ or Rh-positive", ["C++", "Rh-"]),
    ("IL-60, IL6, IL -6, heartfailure, 5 μg", []),
    ("⟦má⟧ ⟦mà⟧ mã ⟦bán⟧ bàn ⟦ban⟧", ["má", "mà", "bán", "bán"]),
    ("⟦パン⟧、バン、ハン、⟦ข้าว⟧ ขาว ⟦мой⟧ мои", ["パン", "ข้าว", "мой"]),
    ("北 京，北-京，⟦北京⟧-⟦卒业-终章-⟧很好", ["北京", "卒业-终章-"]),
]
CASES = [*SPELLINGS, *ACRONYMS, *APART]
NAMES = sorted({name for _, names in CASES for name in names} | {"MAP", "WAS", "mug", "a\xad"})


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    graph = write(tmp_path_factory.mktemp("spellings") / "graph.spo", [(name, "type", "thing") for name in NAMES])
    succeed(load_kg.main, "--kg", graph, "--store", graph.with_name("store"))
    return graph.with_name("store")


def spans(found):
    return sorted((item["start"], item["end"]) for item in found)


@pytest.mark.parametrize(("marked", "names"), CASES)
def test_facts_and_marks_lie_on_the_text_as_written(store, vocabulary, marked, names):
    text = re.sub("[⟦⟧]", "", marked)
    expected = [
        (found.start() - 2 * n, found.end() - 2 * n - 2) for n, found in enumerate(re.finditer("⟦[^⟧]*⟧", marked))
    ]
    [row] = Injector(store, vocabulary, marks=True, max_facts=9, max_length=400).inject([text])
    assert spans(row["marks"]) == expected
    first_mentions = {(name, expected[names.index(name)]) for name in names}
    assert {(fact["subject"], (fact["start"], fact["end"])) for fact in row["facts"]} == first_mentions


def test_a_tagger_gets_a_fact_and_a_mark_on_each_tokenised_name(store, job, out, tmp_path):
    conll = "Orsk B-X\n's I-X\npalsy I-X\nor O\n2 B-X\n, I-X\n4 I-X\n- I-X\ndinol I-X\n\nIL B-X\n- I-X\n6 I-X\nrose O\n"
    job("--store", store, "--train", write(tmp_path / "train.conll", conll))
    rows = shard_rows(out)
    assert [len(row["label"]) for row in rows] == [2, 1]
    assert all(spans(row["label"]) == spans(row["facts"]) == spans(row["marks"]) for row in rows)


def test_news_is_no_plural_and_a_function_word_is_no_mark(injected):
    graph = [(name, "type", "thing") for name in ("new", "was", "In", "len")]
    row = injected(graph, "In the news, it was new in a lens. WAS", marks=True)
    assert [row["text_a"][mark["start"] : mark["end"]] for mark in row["marks"]] == ["In", "new", "WAS"]
    assert mentioned(row) == ["new"]


def test_an_alias_follows_the_same_rules(store_of, vocabulary):
    graph = [("Wiskott-Aldrich syndrome", "alias", "WAS"), ("GOUT", "type", "disease"), ("Léger", "alias", "X–linked")]
    rows = Injector(store_of([*graph, ("GOUT", "alias", "gout")]), vocabulary).inject(
        ["it was", "in WAS", "gout", "x linked"]
    )
    assert [triples(row) for row in rows] == [[], graph[:1], graph[1:2], graph[2:]]


def test_two_spellings_in_the_graph_give_their_fact_once(injected):
    graph = [("heart failure", "type", "disease"), ("Heart-Failure", "type", "disease")]
    assert triples(injected(graph, "heart failure")) == graph[:1]


def test_blocked_names_and_added_words_may_be_spelt_either_way(store, injected, vocabulary):
    injector = Injector(store, vocabulary, block_names=["tnf α", "Orsk’s palsy", "RAM", "who", "no name"], marks=True)
    [row] = injector.inject(["TNF-alpha, Orsk's palsy, RAM, WHO, ram"])
    assert (mentioned(row), len(row["marks"])) == (["ram"], 1)
    graph = [("受体", "类别", "蛋白")]
    assert mentioned(injected(graph, "IL–6受体")) == ["受体"]
    assert mentioned(injected(graph, "IL–6受体", words=["il-6受体", "\u200b"])) == []


def test_lookup_takes_any_spelling(store, store_of):
    for typed, name in {"tnf α": "TNF-alpha", "meniere-disease": "Ménière disease", "who": "WHO", "RAM": "RAM"}.items():
        assert succeed(kg_main, "lookup", "--store", store, typed).out == f"{name}\n  type: thing\n1 facts\n"
    pointing = store_of([("zorvex", "treats", "Orsk’s palsy")])
    assert "zorvex" in succeed(kg_main, "lookup", "--store", pointing, "--object", "orsk ' s palsy").out


def test_explain_says_why_an_acronym_did_not_link(store, vocabulary):
    printed = succeed(explain.main, "--store", store, "--tokenizer", vocabulary, "α WHO cats IL – 6 , finally").out
    assert printed.startswith("α ⟦WHO⟧ cats ⟦IL – 6⟧ , finally\n")
    missed = printed.split("Names that didn't link\n")[1].split("\n\n")[0]
    assert missed == "  cats: the graph has it only in capitals, or with other accents"


@pytest.mark.parametrize("version", [1, 2])
def test_a_store_of_an_earlier_format_is_searched_as_it_was_written(monkeypatch, store_of, vocabulary, version):
    """The samples have only Chinese names, so this one is written with that format's keys."""
    for module in ("filters", "aliases"):
        monkeypatch.setattr(f"kg.{module}.name_keys", lambda names: decode(names).folded().to_binary())
    names = ["IL-6", "Léger’s β", "Parkinson disease"]
    store = store_of([*((name, "type", "thing") for name in names), ("Tin-Pan", "alias", "T-P")])
    sample = read_json(ROOT / f"tests/samples/store-v{version}/store.json")
    fields = read_json(store / "store.json")
    in_that_format = {key: fields.get(key, value) for key, value in sample.items()}
    write(store / "store.json", json.dumps(in_that_format | {"format_version": version}))
    [row] = Injector(store, vocabulary, max_facts=9).inject(["IL-6, Léger’s β, Parkinson ' s disease, T-P"])
    assert sorted(mentioned(row)) == ["IL-6", "Léger’s β", "Parkinson ' s disease", "T-P"]


# The kernels, against the rules written out plainly.

LETTERS = {"α": "alpha", "Β": "beta", "μ": "mu", "É": "e", "ø": "o", "ß": "ss", "A": "a", "–": "-", "’": "'"}
LETTERS |= {"\xad": "", "\t": " "}


def plain_normal_form(text):
    """Pairs of a character and the place that it comes from."""
    pairs = []
    for at, written in enumerate(text):
        spelt = LETTERS.get(written, written)
        if written == "μ" and re.match("[a-z](?![a-z])", LETTERS.get(text[at + 1], text[at + 1])):
            spelt = "μ"
        if written == "\u0301" and pairs and "a" <= pairs[-1][0] <= "z":
            spelt = ""
        pairs += [(character, at) for character in spelt]
    spelt, word = "".join(character for character, _ in pairs), "[a-z0-9μй\u0301]"
    for gap in reversed(list(re.finditer("[- \n]+", spelt))):
        around = spelt[gap.start() - 1] + spelt[gap.end()]
        is_even = "\n" in gap[0] or gap[0].startswith("-") == gap[0].endswith("-")
        is_space = (
            re.fullmatch(word * 2, around) and is_even if "-" in gap[0] else re.fullmatch(f"({word}|北)+", around)
        )
        old = pairs[gap.start() : gap.end()]
        pairs[gap.start() : gap.end()] = [(" ", old[0][1])] if is_space else [pair for pair in old if pair[0] == "-"]
    return pairs


@pytest.mark.parametrize("seed", range(4))
def test_the_normal_form_equals_a_plain_one(seed):
    chooser, alphabet = random.Random(seed), [*LETTERS, *"ab1й北,\u0301\n\0", *"  --"] if seed else "αΒ"
    texts = decode(pa.array(["".join(chooser.choices(alphabet, k=chooser.randrange(12))) for _ in range(2000)]))
    text, respelt = "".join(map(chr, texts.codes)), spelling.respell(texts.codes)
    expected = plain_normal_form(text)
    assert list(zip(map(chr, respelt.codes), respelt.origin, strict=True)) == expected
    starts, ends = respelt.as_written(places := np.arange(len(expected) - 1), places + 1)
    for (character, at), start, end in zip(expected, starts, ends, strict=False):
        if "a" <= character <= "z" and text[at] in "abAÉø":
            assert text[start:end] == re.match(".\u0301*", text[at : at + 20])[0]


def test_any_text_has_a_normal_form_that_settles_at_once():
    texts = decode(pa.array(generated_texts(3000)))
    once = spelling.respell(texts.codes)
    assert (np.diff(once.origin) >= 0).all()
    assert np.array_equal(once.origin[once.offsets(texts)[1:] - 1], texts.offsets[1:] - 1)
    assert np.array_equal(spelling.respell(once.codes).codes, once.codes)


def bare(word):
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", word)).lower()


def accents(word):
    return frozenset(filter(unicodedata.combining, unicodedata.normalize("NFD", word)))


def is_acronym(word):
    return word.isupper() and len(bare(word)) <= 5


def plainly_meant(word, names):
    """The names that `word` may link, which are all one name of the store."""
    alike = [name for name in names if bare(name) == bare(word)]
    acronyms, others = [name for name in alike if is_acronym(name)], [name for name in alike if not is_acronym(name)]
    if acronyms and is_acronym(word):
        return acronyms
    found = {accents(name) for name in others}
    first = min(found, key=lambda marks: (len(marks), sorted(marks)), default=frozenset())
    wanted = (
        first if accents(word) not in found and (first <= accents(word) or accents(word) <= first) else accents(word)
    )
    return [name for name in others if accents(name) == wanted]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_the_variant_that_links_is_the_one_that_the_rules_name(store_of, small_units, seed):
    chooser = random.Random(seed)

    def word():
        letters = "".join(chooser.choice(["k", chooser.choice("aaáà")]) for _ in range(chooser.choice([2, 2, 3, 5, 6])))
        return chooser.choice([str.lower, str.upper, str.title])(letters)

    names = sorted({word() for _ in range(60)})
    store = opened(store_of([(name, "is", "thing") for name in names]))
    words = [unicodedata.normalize(chooser.choice(["NFC", "NFD"]), word()) for _ in range(1000)]
    found = MentionFinder(store).match(texts := decode(pa.array(words)))
    linked = dict(zip(zip(found.start, found.end, strict=True), found.name, strict=True))
    assert len(linked) > 100
    for written, start in zip(words, texts.offsets, strict=False):
        number, meant = linked.pop((start, start + len(written)), None), plainly_meant(written, names)
        assert (number is None) == (not meant), written
        assert not meant or {number} == set(store.numbers(pa.array(meant))), written
    assert not linked


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("hpv疫苗", ["hpv"]),
        ("查 hpv 和 Ct，再做il-6", ["hpv", "Ct", "il-6"]),
        ("hpv dna检测", ["hpv"]),
        ("做map吗", ["map"]),
        ("a map", []),
        ("Open the road map of 北京", []),
        ("北京: see the road map", []),
    ],
)
def test_an_acronym_links_in_small_letters_only_in_chinese(store_of, vocabulary, text, expected):
    store = store_of([(name, "type", "term") for name in ("HPV", "CT", "IL-6", "MAP")])
    _, row, _ = Injector(store, vocabulary, marks=True).inject(["疫苗", text, "疫苗"])
    assert [text[mark["start"] : mark["end"]] for mark in row["marks"]] == expected
