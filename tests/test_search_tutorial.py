"""The tutorial of search, as it is printed, on the real sentence model."""

import json
import re
import shlex
import shutil
import threading

import jsonschema
import pytest

from cagbert.__main__ import main
from pipeline.support import cli
from tests.support import EXAMPLE, ROOT, json_lines, read_json, succeed
from tests.training.inference.serving.support import ask, health, wait_until
from training import serve
from training.inference.serving.server import Server
from training.settings import ENGLISH_SENTENCES, ServeSettings

pytestmark = pytest.mark.slow


def test_the_tutorial_ends_with_a_server_that_follows_the_index(hub, tmp_path, monkeypatch):
    hub(ENGLISH_SENTENCES)
    page = (ROOT / "docs/tutorials/search.md").read_text("utf-8")
    copying, *commands, serving = map(shlex.split, "".join(re.findall(r"(?s)```sh\n(.*?)```", page)).splitlines())
    assert copying[-2].endswith("/example/faq/*")
    work = shutil.copytree(EXAMPLE / "faq", tmp_path / "work")
    monkeypatch.chdir(work)
    printed = [succeed(main, *command[1:]).out for command in commands]
    searches = [
        json_lines(out)[0]["hits"] for command, out in zip(commands, printed, strict=True) if "search" in command
    ]
    assert [[hit["id"] for hit in hits[:1]] for hits in searches] == [["abroad"], ["descale-2"], []]
    assert "read 19 new texts" in printed[-3]
    assert read_json(work / "misses/evaluation.json")["scores"]["top_1"] > 0.8

    settings = cli.SettingsParser("serve", ServeSettings, "").settings([*serving[2:], "--store-seconds", "0.05"])
    server = Server(serve.open_service(settings), settings)
    with serve.listen("127.0.0.1", 0) as listener:
        port = listener.getsockname()[1]
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            status, answer = ask(port, json.loads(re.search(r"--data '(.*)'", page)[1]), "/search")
            assert (status, answer["hits"][0][0]["id"]) == (200, "payment")
            described = ask(port, path="/openapi.json")[1]
            jsonschema.validate(answer, described | {"$ref": "#/components/schemas/Hits"})
            assert ask(port, {"texts": ["", "Who won the football?"]}, "/search") == (200, {"hits": [[], []]})
            assert ask(port, {"texts": [["a", "b"]]}, "/search")[0] == 422
            assert ask(port, {"texts": ["a"] * 257}, "/search")[0] == 413

            earlier = health(port)["model"]
            with (work / "faq.csv").open("a") as file:
                file.write("football,Who won the football?,Nobody.,sales\n")
            succeed(main, *commands[-3][1:])
            wait_until(lambda: health(port)["model"] != earlier)
            assert ask(port, {"texts": ["Who won the football?"]}, "/search")[1]["hits"][0][0]["id"] == "football"
            assert f'model="{health(port)["model"]}"' in ask(port, path="/metrics")[1]
        finally:
            server.should_exit = True
            thread.join()
