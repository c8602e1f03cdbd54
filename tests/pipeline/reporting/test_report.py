import re

import pytest

from tests.browser import MARKUP, in_browser
from tests.support import same_rows, write


@pytest.mark.slow
def test_the_report_opens_offline_and_markup_stays_text(job, out, tmp_path, store_of):
    store = store_of([("泰山", "<blink>", "<script>alert(1)</script>")])
    rows = write(tmp_path / "<u>.tsv", [("label", "text"), ("<b>", f"去泰山{MARKUP}😀"), ("a", "无"), (MARKUP,)])
    job("--store", store, "--train", rows, "--test", same_rows(rows))
    page = in_browser(out / "report.html", tmp_path / "profile")
    assert {"script", "img", "blink", "u", "link"}.isdisjoint(page.tags)
    assert {"src", "href", "onerror"}.isdisjoint(page.attributes)
    for shown in [("title", "Injection report"), ("mark", "泰山"), ("b", "50.0%"), ("b", "100.0%")]:
        assert shown in page.texts
    assert (page.tags.count("svg"), page.tags.count("polyline")) == (1, 2)
    for cell in (MARKUP, "<b>", "<blink>", "<u>.tsv", "😀"):
        assert ("td", cell) in page.texts


@pytest.mark.parametrize(
    ("domain", "warned"), [(lambda n: n % 3, True), (lambda n: n % 4, False), (lambda n: n, False)]
)
def test_a_predicate_that_gives_the_label_away_is_warned_of(job, out, tmp_path, store_of, domain, warned):
    store = store_of([(f"name{n}", "领域", f"d{domain(n)}") for n in range(90)])
    result = job(
        "--store",
        store,
        "--train",
        write(tmp_path / "t.tsv", [("label", "text"), *((n % 3, f"name{n}") for n in range(90))]),
    )
    for text in (result.err, (out / "report.html").read_text("utf-8")):
        assert ("领域 all but gives the label away" in text) == warned


def test_coverage_near_zero_is_warned_of(job, out, tmp_path):
    job("--train", write(tmp_path / "t.tsv", [("label", "text"), (1, "泰山"), *[(0, "今天")] * 99]))
    assert "coverage is 1.0%" in (out / "report.html").read_text("utf-8")


def test_rows_without_a_fact_and_the_terms_that_the_graph_lacks_are_listed(job, out, tmp_path):
    rows = [
        (1, "今天我们去泰山看日出"),
        (0, "今天的糖尿病和 Metformin"),
        (0, "糖尿病问题 metformin"),
        (1, "泰山的问题"),
    ]
    job("--train", write(tmp_path / "t.tsv", [("label", "text"), *rows]))
    bare, lacking = (out / "report.html").read_text("utf-8").split("Rows with no fact")[1].split("Frequent terms")
    assert [text in bare for _, text in rows] == [False, True, True, False]
    assert re.findall(r"<mark>(.*?)</mark> (\d+)", lacking) == [("糖尿病", "2"), ("metformin", "2")]


def test_each_splits_labels_are_counted(job, out, tmp_path, small_units):
    train = write(tmp_path / "a.tsv", [("label", "text"), *(("ab"[n % 4 > 0], f"泰山{n}") for n in range(2000))])
    job("--train", train, "--test", write(tmp_path / "b.tsv", [("label", "text"), ("a", "泰山")]))
    table = (out / "report.html").read_text("utf-8").partition('id="labels"')[2].partition("</table>")[0]
    assert re.findall(r"<td>(.*?)</td>", table) == ["b", "1,500", "0", "a", "500", "1"]
