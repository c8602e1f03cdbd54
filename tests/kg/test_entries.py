"""Tying spans to entries, on small constructed graphs."""

import math
import random
import re
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pyarrow as pa
import pytest

import cagbert
from kg.entries import abbreviations, nearest, wording
from kg.entries.index import Index, same_id
from kg.entries.nearest import grams_of
from pipeline import load_kg
from pipeline.storage import folders
from tests.support import ROOT, generated_texts, succeed, write

GRAPH = [
    ("Aspirin", "type", "drug"),
    ("Aspirin", "id", "MESH:D001241"),
    ("Aspirin", "alias", "acetylsalicylic acid"),
    ("Gastrointestinal Hemorrhage", "type", "disease"),
    ("Gastrointestinal Hemorrhage", "id", "MESH:D006471"),
    ("Gastrointestinal Hemorrhage", "alias", "gastrointestinal bleeding"),
    ("Myocardial Infarction", "type", "disease"),
    ("Mitral Insufficiency", "type", "disease"),
    ("Mitral Insufficiency", "alias", "MI"),
    ("Cocaine Abuse", "type", "disease"),
    ("Dystonia", "type", "disease"),
    ("Myotonic Disorder", "type", "disease"),
    ("Mercury (planet)", "type", "planet"),
    ("Mercury (planet)", "orbits", "the Sun"),
    ("Mercury (element)", "type", "chemical"),
    ("Mercury (element)", "used in", "thermometers"),
    ("苹果（水果）", "产地", "烟台"),
    ("苹果（公司）", "产品", "手机"),
    ("急性心肌梗死", "别名", "急性心梗"),
    ("慢性支气管炎", "类别", "疾病"),
]


@pytest.fixture(scope="module")
def store(made_once):
    def make(folder):
        succeed(load_kg.main, "--kg", write(folder / "graph.spo", GRAPH), "--store", folder / "store")

    return made_once("entries", make) / "store"


def entry(linker, text, words=None, *type_):
    start = text.rindex(words := words or text)
    return linker.link(text, [(start, start + len(words), *type_)])[0]


def name(*arguments):
    return (entry(*arguments) or {}).get("name")


@pytest.mark.parametrize(
    ("text", "words", "expected", "is_exact"),
    [
        ("ASPIRIN", None, "Aspirin", True),
        ("😀 acetylsalicylic acid", "acetylsalicylic acid", "Aspirin", True),
        ("acetylsalicilic acid", None, "Aspirin", False),
        ("severe gastrointestinal haemorrhages", None, "Gastrointestinal Hemorrhage", False),
        ("dystonic", None, "Dystonia", False),
        ("an MI", "MI", "Mitral Insufficiency", True),
        ("After myocardial infarction (MI), a second MI", "MI", "Myocardial Infarction", True),
        ("Myocardial infarction (MI). Two acute MIs", "acute MIs", "Myocardial Infarction", False),
        ("Mercury is used in thermometers", "Mercury", "Mercury (element)", True),
        ("Mercury orbits the Sun", "Mercury", "Mercury (planet)", True),
        ("苹果出了新手机", "苹果", "苹果（公司）", True),
        ("烟台的苹果", "苹果", "苹果（水果）", True),
        ("急性心梗", None, "急性心肌梗死", True),
        ("急性心肌梗塞", None, "急性心肌梗死", False),
        ("慢性支氣管發炎", None, "慢性支气管炎", False),
        ("Tuesday", None, None, False),
        ("今天天气", None, None, False),
        ("?!", None, None, False),
    ],
)
def test_the_best_guess_is_the_entry_that_a_span_means(store, text, words, expected, is_exact):
    found = entry(cagbert.Linker(store, min_link_score=0), text, words)
    assert (found and found["name"]) == expected
    assert not found or (found["score"] == 1) == is_exact


NEAR = [
    *(
        "Type 1 fen fever",
        "Type 2 fen fever",
        "fen fever",
        "1型沼泽热",
        "2型沼泽热",
        "TORV9",
        "TORV3",
        "velin cyclase 1",
    ),
    *("low blood pressure", "sulpiride", "small cell lung cancer", "hepatitis B", "Hypertension", "MAP", "HPV"),
    *("second degree moor block", "Sjögren syndrome", "venous thromboembolism", "sodium phosphate"),
]


@pytest.fixture(scope="module")
def near_store(made_once):
    graph = [(name, "type", "disease") for name in NEAR]
    return (
        made_once("near", lambda folder: cagbert.load_kg(kg=write(folder / "a.spo", graph), store=folder / "s")) / "s"
    )


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        *((f"type {two} fen fever", "Type 2 fen fever") for two in ("II", "ii", "Ⅱ", "two", "２")),
        ("fen fever, type I", "Type 1 fen fever"),
        *((f"{two}型沼泽热", "2型沼泽热") for two in ("II", "Ⅱ", "二")),
        ("TORV-9", "TORV9"),
        ("2nd degree moor block", "second degree moor block"),
        ("hypertensive", "Hypertension"),
        ("Sjogren's disease", "Sjögren syndrome"),
        ("venous thrombo-embolism", "venous thromboembolism"),
        *((words, None) for words in ("type 3 fen fever", "type III fen fever", "三型沼泽热", "velin cyclase 2")),
        *((words, None) for words in ("blood pressure", "sulphate", "hypotension", "sodium phosphite")),
        *((words, None) for words in ("non-small cell lung cancer", "hepatitis C", "hepatitis", "map", "maps")),
    ],
)
def test_an_entry_is_given_only_where_it_is_likely_right(near_store, words, expected):
    assert name(cagbert.Linker(near_store), words) == expected


def test_the_least_score_can_be_set(near_store):
    guess = entry(cagbert.Linker(near_store, min_link_score=0), "blood pressure")
    assert (guess["name"], 0 < guess["score"] < 0.5) == ("low blood pressure", True)
    strict = cagbert.Linker(near_store, min_link_score=1)
    assert (name(strict, "hypertension"), name(strict, "hypertensive")) == ("Hypertension", None)
    with pytest.raises(cagbert.InputError, match="from 0 to 1"):
        cagbert.Linker(near_store, min_link_score=80)


def test_an_acronym_in_small_letters_needs_chinese_text_or_its_type(near_store):
    linker = cagbert.Linker(near_store)
    assert [name(linker, "打hpv疫苗", "hpv"), name(linker, "an hpv test", "hpv", "disease")] == ["HPV"] * 2


def test_a_remark_in_brackets_defines_no_abbreviation(near_store):
    assert cagbert.Linker(near_store).link("Hepatitis (not hepatitis B)", [(0, 9)]) == [None]


@pytest.mark.parametrize("given", ["drug=DRUG,disease=EVENT", ["drug=DRUG", "disease=EVENT"]])
def test_kind_labels_may_be_written_as_the_flag_is(store, given):
    assert name(cagbert.Linker(store, kind_labels=given, min_link_score=0), "cocaine", None, "DRUG") is None
    with pytest.raises(cagbert.InputError, match="pairs such as"):
        cagbert.Linker(store, kind_labels="drug")


@pytest.mark.parametrize("seed", range(3))
def test_numbers_are_rewritten_alike_alone_and_in_bulk(seed):
    chooser = random.Random(seed)
    words = ["II", "iib", "via", "x", "Ⅳ", "二十三", "十", "third", "3rd", "型", "A1", "é", "fen", "-", " ", "_"]
    texts = ["".join(chooser.choices(words, k=chooser.randrange(5))) for _ in range(500)] + generated_texts(200, seed)
    for text, in_bulk in zip(texts, wording.each_with_digits(pa.array(texts)).to_pylist(), strict=True):
        assert re.findall("[0-9]+", in_bulk) == re.findall("[0-9]+", wording.with_digits(text)), text
        assert not wording.difference(text, text).conflicts
    assert wording.with_digits("type IIb, via Viêt 二十三型") == "type 2 b, via Viêt 23 型"


def test_an_entry_has_its_ids_as_the_graph_spells_them(store):
    links = cagbert.Linker(store).link("Aspirin for dystonia", [(0, 7), {"start": 12, "end": 20, "entity_group": "X"}])
    assert links == [
        {"name": "Aspirin", "ids": ["MESH:D001241"], "score": 1.0},
        {"name": "Dystonia", "ids": [], "score": 1.0},
    ]


def test_a_type_chooses_among_namesakes_and_rules_out_a_near_name_of_another(store):
    assert name(cagbert.Linker(store), "Mercury orbits the Sun", "Mercury", "Chemical") == "Mercury (element)"
    assert name(cagbert.Linker(store, min_link_score=0), "cocaine", None, "DRUG") == "Cocaine Abuse"
    typed = cagbert.Linker(store, kind_labels={"drug": "DRUG", "type: disease": "EVENT"}, min_link_score=0)
    assert name(typed, "cocaine", None, "DRUG") is None
    assert name(typed, "cocaine misuse", None, "EVENT") == "Cocaine Abuse"
    assert name(typed, "dystonia", None, "DRUG") == "Dystonia"


def test_of_near_names_one_that_the_text_also_names_is_preferred(store_of):
    linker = cagbert.Linker(store_of([("hepatitis aa", "type", "x"), ("hepatitis bb", "type", "x")]), min_link_score=0)
    text = "hepatitis bb, and then that hepatitis"
    alone, beside = (linker.link(text, [*others, (28, len(text))])[-1]["name"] for others in ([], [(0, 12)]))
    assert (alone, beside) == ("hepatitis aa", "hepatitis bb")


@pytest.mark.parametrize(
    ("text", "defined"),
    [
        ("due to acute renal failure (ARF; n = 3) and", {"ARF": "acute renal failure"}),
        ("with TLE (temporal lobe epilepsy).", {"TLE": "temporal lobe epilepsy"}),
        ("5-fluorouracil (5-FU) and heart failure（HF）", {"5-FU": "5-fluorouracil", "HF": "heart failure"}),
        ("Hepatitis (not hepatitis B), Gout (gouty arthritis), HIV (HIV-2 too), ALF (not acute liver failure)", {}),
        ("was seen (P < 0.05) in rats (XYZ) (see above) (", {}),
    ],
)
def test_abbreviations_that_a_text_defines(text, defined):
    assert abbreviations.defined_in(text) == defined


def test_a_span_that_holds_a_definition_is_its_long_form():
    assert abbreviations.spelt_out("heart failure (HF)", {"HF": "heart failure"}) == "heart failure"


def test_ids_are_the_same_with_or_without_their_prefix():
    assert same_id("D003920", "MESH:D003920")
    assert same_id("HP:0001250", "http://purl.obolibrary.org/obo/HP_0001250")
    assert not same_id("OMIM:100", "DOID:100")


def test_the_search_finds_what_comparing_with_every_name_does(monkeypatch):
    monkeypatch.setattr(nearest, "_SPANS_AT_ONCE", 7)
    chooser = random.Random(0)
    words = ["".join(chooser.choices("abcdefg山水人", k=chooser.randint(1, 7))) for _ in range(60)]
    names, spans = ([" ".join(chooser.sample(words, chooser.randint(1, 3))) for _ in range(n)] for n in (300, 40))
    spans += ["", *generated_texts(20)]

    def sets(texts):
        grams, offsets = grams_of(pa.array(texts))
        return [set(grams[low:high].tolist()) for low, high in pairwise(offsets)]

    of_names = sets(names)
    counts = Counter(gram for grams in of_names for gram in grams)

    def weight(grams):
        return sum((1 + math.log(301 / (1 + counts[gram]))) ** 2 for gram in grams)

    index = nearest.NameVectors.from_batches([pa.array(names[:100]), pa.array(names[100:])])
    for span, grams, found in zip(spans, sets(spans), index.nearest(pa.array(spans), 0), strict=True):
        assert [grams] == sets([span])
        best = max(weight(grams & other) / math.sqrt(weight(grams) * weight(other) or 1) for other in of_names)
        assert max((score for _, score in found), default=0) == pytest.approx(best, abs=1e-4)


def test_the_result_is_the_same_in_any_batch_and_thread(store):
    texts = ["Mercury orbits the Sun", "苹果出了新手机", "gastric bleeding", *filter(None, generated_texts(40))]
    spans = [[(0, min(len(text), 7)), (0, min(len(text), 2)), (0, len(text))] for text in texts]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(cagbert.Linker(store).link, texts, spans)) == cagbert.Linker(store).link_many(texts, spans)


def test_the_index_is_built_once_when_first_needed_and_again_if_damaged(store, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    built, build = [], Index.build
    monkeypatch.setattr(Index, "build", lambda store: built.append(1) or build(store))
    assert name(cagbert.Linker(store), "aspirin") == "Aspirin"
    assert not built
    assert [name(cagbert.Linker(store), "aspirine") for _ in range(2)] == ["Aspirin"] * 2
    assert len(built) == 1
    [kept] = folders.cache_folder().glob("indexes/*/index.npz")
    kept.write_bytes(kept.read_bytes()[:300] + bytes(100) + kept.read_bytes()[400:])
    assert name(cagbert.Linker(store), "aspirine") == "Aspirin"
    assert len(built) == 2


def test_a_linker_follows_a_rebuilt_store(store, tmp_path):
    linker = cagbert.Linker(shutil.copytree(store, tmp_path / "store"))
    assert (name(linker, "warfarine"), linker.refresh()) == (None, False)
    cagbert.load_kg(kg=write(tmp_path / "new.spo", [("Warfarin", "type", "drug")]), store=tmp_path / "store")
    assert linker.refresh()
    assert (name(linker, "warfarine"), name(linker, "aspirin")) == ("Warfarin", None)


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_a_store_of_any_format_links(version):
    folder = ROOT / f"tests/samples/store-v{version}"
    assert [name(cagbert.Linker(folder, min_link_score=0), words) for words in ("泰山", "泰山区")] == ["泰山"] * 2


@pytest.mark.parametrize("spans", [[(3, 2)], [(0, 99)], [(0.5, 2)], (0, 2), [{"start": 0}], ["ab"]])
def test_a_bad_span_is_refused(store, spans):
    with pytest.raises(cagbert.InputError, match="span"):
        cagbert.Linker(store).link("aspirin", spans)
