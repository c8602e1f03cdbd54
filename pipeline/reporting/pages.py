"""What the pages share. Each is one file, with no script and nothing fetched, in which users' text stays text."""

from typing import Any

from kg.support import console

SHOWN_CHARACTERS = 600


def render(package: str, template: str, **values: Any) -> str:
    """A template of `package`, which may use this package's page.html, rows.html and charts.html."""
    import jinja2  # Not needed by a rerun that has nothing to do.

    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(name) for name in (package, "pipeline.reporting")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": "{:,}".format, "percent": "{:.1%}".format, "shorten": console.shorten}
    return environment.get_template(template).render(**values)


def shown_row(row: dict[str, Any]) -> dict[str, Any]:
    """A shard's row, as the macros of rows.html take it."""
    texts = [
        _marked(text[:SHOWN_CHARACTERS], [fact for fact in row["facts"] if fact["field"] == field])
        for field, text in enumerate((row["text_a"], row["text_b"]))
        if text is not None
    ]
    return {"texts": texts, "facts": row["facts"], "label": label_text(row["label"], row["text_a"])}


def label_text(label: str | float | list[Any] | None, text: str) -> str:
    if not isinstance(label, list):
        return f"{label:g}" if isinstance(label, float) else label or ""
    return ", ".join(
        item if isinstance(item, str) else f"{text[item['start'] : item['end']]} ({item['type']})" for item in label
    )


def _marked(text: str, facts: list[dict[str, Any]]) -> list[tuple[str, bool]]:
    """The text in parts, each with whether it is a mention."""
    cuts = [0, *(cut for span in sorted({(fact["start"], fact["end"]) for fact in facts}) for cut in span), len(text)]
    return [(text[cuts[index] : cuts[index + 1]], index % 2 == 1) for index in range(len(cuts) - 1)]
