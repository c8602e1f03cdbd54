"""What settles a file that is ambiguous."""

from kg.errors import InputError
from kg.support.settings import Names, Settings, setting

QUOTINGS = ("csv", "none")
ABOUT_QUOTING = "csv: quotes enclose cells; none: they are text"
SPAN_OFFSETS = ("characters", "characters-inclusive", "tokens", "tokens-inclusive", "utf-16")
_GROUP = "reading (each is detected from the files unless it is given)"


class EncodingSettings(Settings, group=_GROUP):
    """Graphs and datasets share it."""

    encoding: str | None = setting("of the files that aren't Unicode, such as cp1252", default=None, metavar="NAME")


class ReadSettings(EncodingSettings, group=_GROUP):
    layout: str | None = setting("of a dataset, such as table, lines or conll", default=None, metavar="NAME")
    columns: str | None = setting(
        "by position, as id,skip,text,label; or by name, as id=pmid,text=abstract", default=None, metavar="ROLES"
    )
    separator: str | None = setting("between a dataset's cells, such as tab", default=None, metavar="TEXT")
    quoting: str | None = setting(ABOUT_QUOTING, default=None, choices=QUOTINGS)
    sheet: str | None = setting("of a dataset's workbook", default=None, metavar="NAME")
    label_separator: str | None = setting("between a row's several labels", default=None, metavar="TEXT")
    label_names: Names = setting("of the labels or tags that are written as 0, 1, …", default=())
    span_offsets: str | None = setting("what the starts and ends of spans count", default=None, choices=SPAN_OFFSETS)
    empty_lists: str | None = setting(
        "keep: a label of [] says that the row has none; unlabelled: that nobody has labelled it",
        default=None,
        choices=("keep", "unlabelled"),
    )

    def __post_init__(self) -> None:
        try:
            b"a".decode(self.encoding or "utf-8", "ignore")
        except (LookupError, UnicodeError) as error:
            raise InputError(f"--encoding {self.encoding} is not an encoding.\nTry big5, gb18030 or cp1252.") from error
        object.__setattr__(self, "separator", {"tab": "\t", "\\t": "\t"}.get(self.separator or "", self.separator))
        if self.separator and not set(self.separator).isdisjoint('"\r\n'):
            raise InputError("A separator can't hold a quote or a line end.")
