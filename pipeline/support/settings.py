"""Declaring a setting: one field, with its type, default and help.

The flag, the key in jobs.toml and the keyword in Python all come from that field.

Giving a function the keywords of some settings, for editors and for `help`.
"""

import dataclasses
import difflib
import functools
import inspect
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from types import NoneType, UnionType
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Concatenate,
    Generic,
    NamedTuple,
    ParamSpec,
    TypeVar,
    dataclass_transform,
    get_args,
    get_origin,
)

from kg.errors import InputError

PathLike = str | os.PathLike[str]
Held = TypeVar("Held")
Accepted = TypeVar("Accepted")
Part = TypeVar("Part", bound="Settings")


class Kind(Generic[Held, Accepted]):
    """The annotation of a setting that may be given as any `Accepted`, and is then kept as `Held`."""

    parsing: ClassVar[dict[str, Any] | None] = {}  # What argparse needs for the flag, or None for no flag.
    wanted: ClassVar[str] = "text"
    is_path: ClassVar[bool] = False  # In jobs.toml, a path starts from that file's folder.

    @staticmethod
    def read(value: Any) -> Any:
        """Interpret a value as users write it, where a text may stand for a list or name a file."""
        return value

    @staticmethod
    def hold(value: Any) -> Any:
        """The value to keep. Raises a TypeError or a ValueError for one that isn't what is `wanted`."""
        if isinstance(value, Mapping):
            value = [f"{key}={item}" for key, item in value.items()]
        return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)

    if TYPE_CHECKING:  # From these, type checkers take the type of the attribute and that of the keyword.

        def __get__(self, settings: object, owner: object) -> Held: ...
        def __set__(self, settings: object, value: Accepted | None) -> None: ...


class Location(Kind[Held, PathLike]):
    """A path or a URL."""

    wanted, is_path = "a path", True

    @staticmethod
    def hold(value: Any) -> str:
        return os.fspath(value)


class Locations(Kind[tuple[str, ...], PathLike | Sequence[PathLike]]):
    parsing: ClassVar = {"action": "extend", "nargs": "+"}
    wanted, is_path = "a path or a list of them", True

    @staticmethod
    def hold(value: Any) -> tuple[str, ...]:
        return tuple(map(os.fspath, value if isinstance(value, list | tuple) else [value]))


class Pretrained(Kind[Held, PathLike]):
    """A name on the Hugging Face hub, or a folder."""


class LocalFolder(Kind[Held, PathLike]):
    wanted = "a local folder, and not on S3 or other remote storage"

    @staticmethod
    def hold(value: Any) -> Path:
        if re.match(r"[\w+]+://", os.fspath(value)):
            raise ValueError
        return Path(value)


def _between_commas(text: str) -> list[str]:
    return [item.strip() for item in re.split("[,，]", text) if item.strip()]


class CommaList(Kind[tuple[str, ...], str | Iterable[str]]):
    """A list, whose items are kept whole; or one text, with commas between the items."""

    parsing: ClassVar = {"action": "extend", "type": _between_commas, "metavar": "A,B"}

    @staticmethod
    def read(value: Any) -> Any:
        return _between_commas(value) if isinstance(value, str) else value

    @staticmethod
    def hold(value: Any) -> tuple[str, ...]:
        return tuple(map(str, value if isinstance(value, Iterable) and not isinstance(value, str) else [value]))


class _Integer(Kind[int, int]):
    parsing: ClassVar = {"metavar": "N"}
    wanted = "a whole number"

    @staticmethod
    def hold(value: Any) -> int:
        return int(str(value))


class _Number(Kind[float, float]):
    wanted = "a number"

    @staticmethod
    def hold(value: Any) -> float:
        return float(str(value))


class Switch(Kind[bool, bool]):
    wanted = "true or false"

    @staticmethod
    def hold(value: Any) -> bool:
        return bool((False, True).index(value))


class _Text(Kind[str, str]):
    pass


_PLAIN_KINDS: dict[type, Any] = {str: _Text, int: _Integer, float: _Number, bool: Switch}


class Setting(NamedTuple):
    """A field's declaration. One with no `about` is stored, but users can't set it."""

    name: str
    kind: type[Kind[Any, Any]]
    default: Any
    group: str
    about: str = ""
    metavar: str | None = None
    choices: Collection[str] = ()
    least: float | None = None
    most: float | None = None
    spelling: str | None = None  # The flag's name, where that is not the field's.
    positional: bool = False  # On the command line.
    negatable: bool = False  # Whether a switch also has a flag that begins with --no-.

    @property
    def flag(self) -> str:
        return self.name if self.positional else "--" + (self.spelling or self.name).replace("_", "-")

    @property
    def is_share(self) -> bool:
        return (self.least, self.most) == (0, 1)

    @property
    def help(self) -> str:
        says_default = "default" in self.about or self.kind is Switch or self.default in (None, "", (), REQUIRED)
        return self.about if says_default else f"{self.about} (default: {self.default})"

    def checked(self, given: Any) -> Any:
        try:
            value = self.kind.hold(given)
        except (TypeError, ValueError):
            raise InputError(f"{self.flag} is {given!r:.80}, but must be {self.kind.wanted}.") from None
        if self.choices and value not in self.choices:
            raise InputError(f"{self.flag} is {value!r}, but must be one of: {', '.join(self.choices)}.")
        if self.is_share and not 0 <= value <= 1:
            raise InputError(f"{self.flag} is {value}, but must be a share from 0 to 1, such as 0.1.")
        if self.least is not None and not value >= self.least:
            raise InputError(f"{self.flag} is {value}, but must be at least {self.least}.")
        if self.most is not None and not value <= self.most:
            raise InputError(f"{self.flag} is {value}, but must be at most {self.most}.")
        return value


REQUIRED: Any = dataclasses.MISSING


def setting(about: str, *, default: Any = REQUIRED, kw_only: Any = dataclasses.MISSING, **details: Any) -> Any:
    """Declare a field of `Settings`. The `details` are those of `Setting`."""
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"about": about, **details})


# Type checkers aren't told that it is frozen: mypy would then take an inherited `Kind` to hold what it accepts.
@dataclass_transform(kw_only_default=True, field_specifiers=(setting,))
class Settings:
    """A frozen dataclass that is checked when it is made, and knows which fields were given. None is not giving one.

    A step's settings inherit from each `group` of settings that it takes.
    """

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]
    _fields: ClassVar[dict[str, Setting]] = {}

    def __init_subclass__(cls, group: str = "", without: Collection[str] = (), about: Mapping[str, str] = {}) -> None:
        """Users can't set the inherited fields that it does `without`. `about` has other help for some."""
        dataclasses.dataclass(cls, init=False, frozen=True, kw_only=True)
        fields = {}
        for name, annotation in inspect.get_annotations(cls).items():
            [kind] = set(get_args(annotation)) - {NoneType} if isinstance(annotation, UnionType) else [annotation]
            kind, field = _PLAIN_KINDS.get(kind) or get_origin(kind) or kind, cls.__dataclass_fields__[name]
            fields[name] = Setting(name, kind, field.default, group, **field.metadata)
        inherited = [declared(base) for base in cls.__bases__ if issubclass(base, Settings)]
        cls._fields = fields | {
            name: field for of_base in inherited for name, field in of_base.items() if name not in fields
        }
        for name, text in {**about, **dict.fromkeys(without, "")}.items():
            cls._fields[name] = cls._fields[name]._replace(about=text)

    def __init__(self, *in_order: Any, **given: Any) -> None:
        declarations = declared(type(self))
        if unknown := given.keys() - declarations.keys():
            raise TypeError(f"unknown keyword {min(unknown)}.{suggestion(min(unknown), declarations)}")
        given = {name: value for name, value in named(type(self), in_order, given).items() if value is not None}
        for name, field in declarations.items():
            if name not in given and field.default is REQUIRED:
                raise InputError(f"{field.flag} is missing: {field.about}.")
            object.__setattr__(self, name, field.checked(given[name]) if name in given else field.default)
        object.__setattr__(self, "_given", tuple(given))
        self.__post_init__()

    def __post_init__(self) -> None:
        """Checks that involve several fields."""

    def given(self, part: "type[Settings] | None" = None) -> dict[str, Any]:
        """The fields that were given, of all or of a `part`."""
        return {name: getattr(self, name) for name in vars(self)["_given"] if name in declared(part or type(self))}

    def part(self, part: type[Part]) -> Part:
        """One of the groups that these settings are made of."""
        return part(**self.given(part))


def declared(settings: type[Settings]) -> dict[str, Setting]:
    """The class's own fields, and then those of each group that it inherits."""
    return settings._fields


def public(settings: type[Settings]) -> list[Setting]:
    return [field for field in declared(settings).values() if field.about]


def in_position(settings: type[Settings]) -> list[str]:
    """The fields that Python may give without a keyword."""
    return [field.name for field in dataclasses.fields(settings) if not field.kw_only]


def named(settings: type[Settings], in_order: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
    """All of a call's arguments, by name."""
    names = in_position(settings)
    if len(in_order) > len(names) or keywords.keys() & names[: len(in_order)]:
        raise TypeError(f"Only {', '.join(names) or 'nothing'} may be given without a keyword, and each only once.")
    return dict(zip(names, in_order, strict=False)) | keywords


def read_written(settings: type[Settings], written: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The values of keywords, or of a table in jobs.toml, by field; and apart from them, those that name no setting.

    A name is spelt as its flag or as its field. For a setting that is no switch, False is the same as None.
    """
    fields = {name: field for field in public(settings) for name in (field.name, field.spelling)}
    opposites = {f"no_{field.name}": field.name for field in public(settings) if field.negatable}
    values, unknown = dict[str, Any](), {}
    for key, value in written.items():
        if (name := key.replace("-", "_")) in opposites:
            values |= {opposites[name]: False} if value else {}
        elif name not in fields:
            unknown[name] = value
        elif value is not None and (value is not False or fields[name].kind is Switch):
            values[fields[name].name] = value
    return values, unknown


def interpreted(settings: type[Settings], values: Mapping[str, Any]) -> dict[str, Any]:
    """Values as users write them, ready for `settings`."""
    return {name: declared(settings)[name].kind.read(value) for name, value in values.items() if value is not None}


def suggestion(name: str, known: Iterable[str]) -> str:
    """A question that offers the one of `known` which has `name` as its initials, or is spelt most like it, if any."""

    def words(text: str) -> str:
        return " ".join(re.findall(r"[^\W_]+", text))

    spellings = {words(candidate): candidate for candidate in known}
    close = [text for text in spellings if " " in text and "".join(word[0] for word in text.split()) == words(name)]
    close += difflib.get_close_matches(words(name), spellings, n=1, cutoff=0.65)
    return f" Did you mean {spellings[close[0]]}?" if close else ""


Keywords = ParamSpec("Keywords")
Step = TypeVar("Step")
Owner = TypeVar("Owner")


def describe(function: Any, settings: Any, *leading: str) -> None:
    """Make `function` show each of the settings as a parameter, with its type, its default and its help."""
    fields, by_position = {field.name: field for field in public(settings)}, in_position(settings)
    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in leading]
    lines = [inspect.getdoc(function) or "", "", "Args:"]
    for name in dict.fromkeys([*by_position, *fields]):
        field = fields[name]
        accepted = get_args(vars(field.kind)["__orig_bases__"][0])[1]
        parameters.append(
            inspect.Parameter(
                name,
                inspect.Parameter.POSITIONAL_OR_KEYWORD if name in by_position else inspect.Parameter.KEYWORD_ONLY,
                default=inspect.Parameter.empty if field.default is REQUIRED else field.default,
                annotation=accepted | None if field.default is None else accepted,
            )
        )
        lines.append(f"    {name}: {field.help}" + f". One of: {', '.join(field.choices)}" * bool(field.choices))
    returned = inspect.signature(function).return_annotation
    function.__signature__ = inspect.Signature(parameters, return_annotation=returned)
    function.__annotations__ = {given.name: given.annotation for given in parameters[len(leading) :]} | {
        "return": returned
    }
    function.__doc__ = "\n".join(lines)


def made_from(
    settings: Callable[Keywords, Step],
) -> Callable[[Callable[[Owner, Step], None]], Callable[Concatenate[Owner, Keywords], None]]:
    """For an `__init__` that takes `settings`: its callers give the fields."""

    def decorate(initialise: Callable[[Owner, Step], None]) -> Callable[Concatenate[Owner, Keywords], None]:
        @functools.wraps(initialise)
        def with_keywords(self: Owner, /, *in_order: Keywords.args, **keywords: Keywords.kwargs) -> None:
            initialise(self, settings(*in_order, **keywords))

        describe(with_keywords, settings, "self")
        return with_keywords

    return decorate
