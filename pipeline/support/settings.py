"""Declaring settings. One field gives the flag, the key in jobs.toml, the keyword in Python, their checks and help."""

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
REQUIRED: Any = dataclasses.MISSING

_Held = TypeVar("_Held")
_Accepted = TypeVar("_Accepted")
_Group = TypeVar("_Group", bound="Settings")
_Keywords = ParamSpec("_Keywords")
_Made = TypeVar("_Made")
_Owner = TypeVar("_Owner")


class Kind(Generic[_Held, _Accepted]):
    """The annotation of a setting that may be given as any `_Accepted`, and is then kept as `_Held`."""

    parsing: ClassVar[dict[str, Any] | None] = {}  # What argparse needs for the flag, or None for no flag.
    wanted: ClassVar[str] = "text"  # What an error says that the value must be.
    is_path: ClassVar[bool] = False  # In jobs.toml, a path starts from that file's folder.

    @staticmethod
    def read(value: Any) -> Any:
        """Interpret a value as users write it, where a text may stand for a list or name a file."""
        return value

    @staticmethod
    def hold(value: Any) -> Any:
        """The value to keep. Raises a TypeError or a ValueError for one that isn't what is `wanted`."""
        if isinstance(value, Mapping):
            return ",".join(f"{key}={item}" for key, item in value.items())
        if isinstance(value, list | tuple):
            return ",".join(map(str, value))
        return str(value)

    if TYPE_CHECKING:  # From these, type checkers take the type of the attribute and that of the keyword.

        def __get__(self, settings: object, owner: object) -> _Held: ...
        def __set__(self, settings: object, value: _Accepted | None) -> None: ...


class Location(Kind[_Held, PathLike]):
    """A path or a URL."""

    wanted = "a path"
    is_path = True

    @staticmethod
    def hold(value: Any) -> str:
        return os.fspath(value)


class Locations(Kind[tuple[str, ...], PathLike | Sequence[PathLike]]):
    parsing: ClassVar = {"action": "extend", "nargs": "+"}
    wanted = "a path or a list of them"
    is_path = True

    @staticmethod
    def hold(value: Any) -> tuple[str, ...]:
        if isinstance(value, list | tuple):
            return tuple(map(os.fspath, value))
        return (os.fspath(value),)


class Pretrained(Kind[_Held, PathLike]):
    """A name on the Hugging Face hub, or a folder."""


class LocalFolder(Kind[_Held, PathLike]):
    wanted = "a local folder, and not on S3 or other remote storage"
    is_path = True

    @staticmethod
    def hold(value: Any) -> Path:
        if re.match(r"[\w+]+://", os.fspath(value)):
            raise ValueError
        return Path(value)


def _split_at_commas(text: str) -> list[str]:
    return [item.strip() for item in re.split("[,，]", text) if item.strip()]


class CommaList(Kind[tuple[str, ...], str | Iterable[str]]):
    """A list, whose items are kept whole; or one text, with commas between the items."""

    parsing: ClassVar = {"action": "extend", "type": _split_at_commas, "metavar": "A,B"}

    @staticmethod
    def read(value: Any) -> Any:
        return _split_at_commas(value) if isinstance(value, str) else value

    @staticmethod
    def hold(value: Any) -> tuple[str, ...]:
        if isinstance(value, str) or not isinstance(value, Iterable):
            return (str(value),)
        return tuple(map(str, value))


class Switch(Kind[bool, bool]):
    wanted = "true or false"

    @staticmethod
    def hold(value: Any) -> bool:
        return bool((False, True).index(value))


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


class _Text(Kind[str, str]):
    pass


_KIND_OF_TYPE: dict[type, Any] = {str: _Text, int: _Integer, float: _Number, bool: Switch}


def _kind_of(annotation: Any) -> Any:
    if isinstance(annotation, UnionType):
        [annotation] = set(get_args(annotation)) - {NoneType}
    if annotation in _KIND_OF_TYPE:
        return _KIND_OF_TYPE[annotation]
    return get_origin(annotation) or annotation


class Setting(NamedTuple):
    """A field's declaration. One with no `about` is stored, but users can't set it."""

    name: str
    kind: type[Kind[Any, Any]]
    default: Any
    group: str = ""  # The heading that help lists it under, if it is advanced.
    about: str = ""  # Its help, in whole sentences.
    by_default: str = ""  # What help calls its default, where the value of `default` doesn't say what happens.
    metavar: str | None = None
    choices: Collection[str] = ()
    unlisted: Collection[str] = ()  # The `choices` that are accepted, but that neither help nor an error offers.
    least: float | None = None
    most: float | None = None
    spelling: str | None = None  # The flag's name, where that is not the field's.
    positional: bool = False  # Whether the command line takes it without a flag.
    negatable: bool = False  # Whether a switch also has a flag that begins with --no-.

    @property
    def flag(self) -> str:
        if self.positional:
            return self.name
        return "--" + (self.spelling or self.name).replace("_", "-")

    @property
    def is_share(self) -> bool:
        return self.least == 0 and self.most == 1

    @property
    def offered(self) -> list[str]:
        return [choice for choice in self.choices if choice not in self.unlisted]

    @property
    def help(self) -> str:
        if self.by_default:
            return f"{self.about} (default: {self.by_default})"
        if self.kind is Switch or self.default in (None, "", (), REQUIRED):
            return self.about
        return f"{self.about} (default: {self.default})"

    def checked(self, given: Any) -> Any:
        """The value to keep for what was `given`. Raises an InputError for one that the setting can't have."""
        try:
            value = self.kind.hold(given)
        except (TypeError, ValueError):
            raise InputError(f"{self.flag} is {given!r:.80}, but must be {self.kind.wanted}.") from None
        if self.choices and value not in self.choices:
            raise InputError(f"{self.flag} is {value!r}, but must be one of: {', '.join(self.offered)}.")
        # Each comparison is negated whole, so that NaN fails it.
        if self.is_share and not 0 <= value <= 1:
            raise InputError(f"{self.flag} is {value}, but must be a share from 0 to 1, such as 0.1.")
        if self.least is not None and not value >= self.least:
            raise InputError(f"{self.flag} is {value}, but must be at least {self.least}.")
        if self.most is not None and not value <= self.most:
            raise InputError(f"{self.flag} is {value}, but must be at most {self.most}.")
        return value


def setting(about: str, *, default: Any = REQUIRED, kw_only: Any = dataclasses.MISSING, **details: Any) -> Any:
    """Declare a field of `Settings`. The `details` are those of `Setting`."""
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"about": about, **details})


# Type checkers aren't told that it is frozen: mypy would then take an inherited `Kind` to hold what it accepts.
@dataclass_transform(kw_only_default=True, field_specifiers=(setting,))
class Settings:
    """A frozen dataclass that is checked when it is made, and knows which fields were given.

    A field that is given as None counts as not given, and takes its default. A step's settings inherit from each group
    of settings that the step takes.
    """

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]
    _fields: ClassVar[dict[str, Setting]] = {}
    _basic: ClassVar[Sequence[str]] = ()

    def __init_subclass__(
        cls,
        group: str = "",
        basic: Sequence[str] = (),
        without: Collection[str] = (),
        about: Mapping[str, str] = {},
        by_default: Mapping[str, str] = {},
    ) -> None:
        """Make the subclass a dataclass, and collect its declarations.

        Args:
            group: The heading of its own fields, unless a field names another.
            basic: The fields that a newcomer needs, in the order that help lists them. The others are advanced.
            without: The inherited fields that users can't set here.
            about: Other help for some inherited fields.
            by_default: What some inherited fields default to here.
        """
        dataclasses.dataclass(cls, init=False, frozen=True, kw_only=True)
        fields = {}
        for name, annotation in inspect.get_annotations(cls).items():
            field = cls.__dataclass_fields__[name]
            details: dict[str, Any] = {"group": group, **field.metadata}
            fields[name] = Setting(name, _kind_of(annotation), field.default, **details)
        for base in cls.__bases__:
            if issubclass(base, Settings):
                for name, inherited in declared(base).items():
                    fields.setdefault(name, inherited)
        for name in without:
            fields[name] = fields[name]._replace(about="")
        for name, text in about.items():
            fields[name] = fields[name]._replace(about=text)
        for name, text in by_default.items():
            fields[name] = fields[name]._replace(by_default=text)
        cls._fields = fields
        if basic:
            cls._basic = basic

    def __init__(self, *in_order: Any, **keywords: Any) -> None:
        fields = declared(type(self))
        unknown = sorted(keywords.keys() - fields.keys())
        if unknown:
            raise TypeError(f"unknown keyword {unknown[0]}.{suggestion(unknown[0], fields)}")
        arguments = arguments_by_name(type(self), in_order, keywords)
        given = {name: value for name, value in arguments.items() if value is not None}
        for name, field in fields.items():
            if name in given:
                value = field.checked(given[name])
            elif field.default is REQUIRED:
                raise InputError(f"{field.flag} is missing.\n{field.about}")
            else:
                value = field.default
            object.__setattr__(self, name, value)
        object.__setattr__(self, "_given", tuple(given))
        self.__post_init__()

    def __post_init__(self) -> None:
        """Make the checks that involve several fields."""

    def given(self, part: "type[Settings] | None" = None) -> dict[str, Any]:
        """The values of the fields that were given: all of them, or those of the group `part`."""
        fields = declared(part or type(self))
        return {name: getattr(self, name) for name in vars(self)["_given"] if name in fields}

    def part(self, part: type[_Group]) -> _Group:
        """One of the groups that these settings are made of."""
        return part(**self.given(part))


def declared(settings: type[Settings]) -> dict[str, Setting]:
    """The class's own fields, and then those of each group that it inherits."""
    return settings._fields


def public(settings: type[Settings]) -> list[Setting]:
    """The fields that users can set."""
    return [field for field in declared(settings).values() if field.about]


def basic_and_advanced(settings: type[Settings]) -> tuple[list[Setting], list[Setting]]:
    """The fields that a newcomer needs, and the others. If the class names no `basic` ones, none is advanced."""
    if not settings._basic:
        return public(settings), []
    basic = [declared(settings)[name] for name in settings._basic]
    advanced = [field for field in public(settings) if field.name not in settings._basic]
    return basic, advanced


def _positional_names(settings: type[Settings]) -> list[str]:
    """The fields that Python may give without a keyword."""
    return [field.name for field in dataclasses.fields(settings) if not field.kw_only]


def arguments_by_name(settings: type[Settings], in_order: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
    """All of a call's arguments as keywords."""
    names = _positional_names(settings)
    by_position = dict(zip(names, in_order, strict=False))
    if len(in_order) > len(names) or by_position.keys() & keywords.keys():
        raise TypeError(f"Only {', '.join(names) or 'nothing'} may be given without a keyword, and each only once.")
    return by_position | keywords


def read_written(settings: type[Settings], written: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Sort keywords, or a table of jobs.toml, into the values of fields and the values that name no field.

    A name may have `-` for `_`, and `no_marks` stands for the flag --no-marks. None counts as not given, and so does
    False for a setting that is no switch.
    """
    fields = {field.name: field for field in public(settings)}
    negated = {f"no_{name}": name for name, field in fields.items() if field.negatable}
    values: dict[str, Any] = {}
    unknown: dict[str, Any] = {}
    for key, value in written.items():
        name = key.replace("-", "_")
        if name in negated:
            if value:
                values[negated[name]] = False
        elif name not in fields:
            unknown[name] = value
        elif value is not None and (value is not False or fields[name].kind is Switch):
            values[name] = value
    return values, unknown


def interpreted(settings: type[Settings], values: Mapping[str, Any]) -> dict[str, Any]:
    """Turn values as users write them into keywords for `settings`."""
    fields = declared(settings)
    return {name: fields[name].kind.read(value) for name, value in values.items() if value is not None}


def suggestion(name: str, known: Iterable[str]) -> str:
    """A question that offers the one of `known` which has `name` as its initials, or is spelt most like it, if any."""
    typed = _words_of(name)
    by_words = {_words_of(candidate): candidate for candidate in known}
    close = [words for words in by_words if " " in words and _initials(words) == typed]
    close += difflib.get_close_matches(typed, by_words, n=1, cutoff=0.65)
    if not close:
        return ""
    return f" Did you mean {by_words[close[0]]}?"


def _words_of(name: str) -> str:
    """`--batch-size` and `batch_size` both give `batch size`."""
    return " ".join(re.findall(r"[^\W_]+", name))


def _initials(words: str) -> str:
    return "".join(word[0] for word in words.split())


def show_keywords(function: Any, settings: Any, *leading: str) -> None:
    """Make editors and `help` show each setting as a parameter of `function`, after the `leading` ones."""
    basic, advanced = basic_and_advanced(settings)
    positional = _positional_names(settings)
    parameters = [_parameter(declared(settings)[name], is_positional=True) for name in positional]
    parameters += [_parameter(field) for field in basic + advanced if field.name not in positional]
    first = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in leading]
    returned = inspect.signature(function).return_annotation
    function.__signature__ = inspect.Signature(first + parameters, return_annotation=returned)
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    function.__annotations__["return"] = returned

    lines = [inspect.getdoc(function) or "", "", "Args:", *map(_docstring_line, basic)]
    if advanced:
        lines += ["", "Advanced args:", *map(_docstring_line, advanced)]
    function.__doc__ = "\n".join(lines)


def _parameter(field: Setting, is_positional: bool = False) -> inspect.Parameter:
    generic_base = vars(field.kind)["__orig_bases__"][0]
    _, accepted = get_args(generic_base)
    parameter = inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, annotation=accepted)
    if is_positional:
        parameter = parameter.replace(kind=inspect.Parameter.POSITIONAL_OR_KEYWORD)
    if field.default is None:
        parameter = parameter.replace(annotation=accepted | None)
    if field.default is not REQUIRED:
        parameter = parameter.replace(default=field.default)
    return parameter


def _docstring_line(field: Setting) -> str:
    line = f"    {field.name}: {field.help}"
    if field.choices:
        line += f" One of: {', '.join(field.offered)}."
    return line


def made_from(
    settings: Callable[_Keywords, _Made],
) -> Callable[[Callable[[_Owner, _Made], None]], Callable[Concatenate[_Owner, _Keywords], None]]:
    """Decorate an `__init__` that takes `settings`, so that its callers give the fields instead."""

    def decorate(initialise: Callable[[_Owner, _Made], None]) -> Callable[Concatenate[_Owner, _Keywords], None]:
        @functools.wraps(initialise)
        def with_keywords(self: _Owner, /, *in_order: _Keywords.args, **keywords: _Keywords.kwargs) -> None:
            initialise(self, settings(*in_order, **keywords))

        show_keywords(with_keywords, settings, "self")
        return with_keywords

    return decorate
