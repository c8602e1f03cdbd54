"""Opening a page in a real browser."""

import os
import shutil
import subprocess
from html.parser import HTMLParser

import pytest

MARKUP = "<img src=x onerror=document.title='broken'><script>document.title='broken'</script>{{7*7}}"


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.texts.append((self.tags[-1] if self.tags else None, data.strip()))


def in_browser(path, profile):
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not browser:
        pytest.skip("neither Chromium nor Chrome is installed")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --dump-dom" + " --no-sandbox" * (os.geteuid() == 0)
    command = [browser, *flags.split(), f"--user-data-dir={profile}", path.as_uri()]
    return Page(subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode())
