"""The README's example as it is printed, and the links between the pages."""

import re
import subprocess
import sys
from urllib.parse import unquote, urlsplit

import pytest

from tests.support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
NOT_IN_A_PLAIN_INSTALL = "datasets fastapi onnxruntime safetensors sklearn torch transformers"


def first_block(language, text):
    return re.search(rf"(?s)```{language}\n(.*?)```", text)[1]


def without_blocks(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text("utf-8"))


def links_in(page):
    prose = re.sub(r"`[^`]*`", "", without_blocks(page))
    return re.findall(r"\]\(([^)\s]+)\)", prose)


def anchors_in(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", without_blocks(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(link, page):
    parts = urlsplit(link)
    if parts.scheme:
        return True
    target = page.parent / unquote(parts.path) if parts.path else page
    if not target.exists():
        return False
    return not parts.fragment or unquote(parts.fragment) in anchors_in(target)


@pytest.mark.slow
def test_the_readmes_example_prints_what_it_shows_without_the_extras(hub, tmp_path):
    hub("FacebookAI/roberta-base")
    readme = (ROOT / "README.md").read_text("utf-8")
    # Python takes a module that is None in sys.modules for one that isn't installed.
    hide_extras = f"import sys; sys.modules.update(dict.fromkeys({NOT_IN_A_PLAIN_INSTALL.split()}))\n"
    command = [sys.executable, "-c", hide_extras + first_block("python", readme)]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stderr
    assert result.stdout == first_block("text", readme)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_leads_somewhere(page):
    assert [link for link in links_in(page) if not leads_somewhere(link, page)] == []
