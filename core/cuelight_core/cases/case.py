"""One case, and how a row that a person wrote becomes one."""

import difflib
import hashlib
import json
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from cuelight_core.records.exchange import Signal
from cuelight_core.tabular import field_name, structured

CASE_VERSION = 1
OPEN, FIXED = "open", "fixed"
REFUSE, ANSWER = "refuse", "answer"

Row = dict[str, Any]

_NOT_REPLAYED = ("model", "stream", "stream_options")
_TOOL_SETTINGS = ("tools", "tool_choice", "parallel_tool_calls")


class Source(Struct, omit_defaults=True, kw_only=True):
    exchange: str = ""
    at: str = ""
    model: str = ""  # As asked for.
    answered_by: str = ""
    reason: str = ""
    bad_answer: str = ""
    signal: str = ""  # The chief one that the bad answer raised.
    labelled_by: str = ""  # model, code, user or reviewer
    user: str = ""  # The keyed hash, for erasure.


class ExpectedCall(Struct, omit_defaults=True, forbid_unknown_fields=True):
    name: str
    arguments: dict[str, Any] = {}  # Those that matter; the call may have more.


class Document(Struct, omit_defaults=True):
    id: str | int = ""
    text: str = ""


class Case(Struct, omit_defaults=True, kw_only=True):
    id: str
    status: str = ""
    category: str = ""
    tags: list[str] = []
    split: str = ""
    input: str | list[dict[str, Any]]
    request: dict[str, Any] = {}

    expected_behavior: str = ""
    must_contain: list[str] = []
    must_not_contain: list[str] = []
    must: list[str] = []
    must_not: list[str] = []
    answer: list[str] = []
    tolerance: Annotated[float, Meta(ge=0)] = 0.0
    json_schema: dict[str, Any] | None = None
    tool: str | ExpectedCall | None = None
    no_signals: list[Signal] = []
    must_differ: bool = False
    requires_citation: bool = False
    sources: list[str | Document] = []
    reference: str = ""
    rubric: list[str] = []

    source: Source | str = ""
    version: int | str | None = None

    @property
    def is_open(self) -> bool:
        return self.status == OPEN

    @property
    def is_held_out(self) -> bool:
        return self.split.replace("_", "") in ("holdout", "heldout")

    @property
    def origin(self) -> Source:
        return self.source if isinstance(self.source, Source) else Source(reason=self.source)

    @property
    def messages(self) -> list[dict[str, Any]]:
        return [{"role": "user", "content": self.input}] if isinstance(self.input, str) else self.input

    @property
    def model(self) -> str:
        return str(self.request.get("model") or self.origin.model)

    @property
    def parameters(self) -> dict[str, Any]:
        """What a replay sends beside the model and the messages."""
        # Providers refuse an empty list of tools, and tool settings without tools.
        left_out = _NOT_REPLAYED if self.request.get("tools") else _NOT_REPLAYED + _TOOL_SETTINGS
        return {key: value for key, value in self.request.items() if key not in left_out}

    @property
    def prose(self) -> str:
        """The expected behaviour, where only a judge can check it."""
        return "" if self.expected_behavior in (REFUSE, ANSWER) else self.expected_behavior

    @property
    def needs_judge(self) -> bool:
        return bool(self.prose or self.rubric or self.reference)

    @property
    def digest(self) -> str:
        """Changes with what is asked or expected. Baselines hold it, so a new kind of check must not."""
        row = self.to_row()
        return digest({name: row[name] for name in ("input", "request", *EXPECTATION) if name in row})

    def to_row(self) -> Row:
        row: Row = msgspec.to_builtins(self)
        return row


_FIELDS = Case.__struct_fields__
EXPECTATION = _FIELDS[_FIELDS.index("expected_behavior") : _FIELDS.index("source")]

_ALIASES = {
    "question": "input",
    "prompt": "input",
    "expected_behaviour": "expected_behavior",
    "answers": "answer",
    "tag": "tags",
}
COLUMNS = tuple(dict.fromkeys(("id", "input", "answer", *_FIELDS, *_ALIASES)))
_LISTS = frozenset(
    {
        "tags",
        "must_contain",
        "must_not_contain",
        "must",
        "must_not",
        "answer",
        "no_signals",
        "rubric",
        "sources",
    }
)
_NESTED = _LISTS | {"input", "request", "json_schema", "tool", "source"}
# Invisible in a diff, or read as a line break by some tools.
_HIDDEN = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufeff]")


def digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:16]


def timestamp(at_ms: int) -> str:
    """As `source.at` holds it. These sort as their times do."""
    return f"{datetime.fromtimestamp(at_ms / 1000, UTC):%Y-%m-%dT%H:%M:%SZ}"


def to_line(row: Mapping[str, Any]) -> str:
    return _HIDDEN.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(row, ensure_ascii=False))


@lru_cache(maxsize=1024)
def canonical_field(key: str) -> str:
    name = field_name(key)
    return _ALIASES.get(name, name)


def parse_case(row: Mapping[str, Any], *, from_table: bool = False) -> Case:
    """Raises `ValueError`, in words for the person who wrote the row."""
    fields: Row = {}
    for key, value in row.items():
        name = canonical_field(key)
        if name not in _FIELDS:
            _reject_misspelt_check(name)
        elif value is not None and value != "":
            if name in fields:
                raise ValueError(f"`{name}` is given twice, once as `{key}`")
            fields[name] = _tidy(name, from_cell(name, value) if from_table else value)
    if missing := {"id", "input"} - fields.keys():
        raise ValueError(f"`{min(missing)}` is missing or empty")
    case = msgspec.convert(fields, Case, strict=False)
    if isinstance(case.version, int) and case.version > CASE_VERSION:
        raise ValueError(f"the case has format version {case.version}; upgrade cuelight to read it")
    if not case.input or not all(isinstance(message.get("role"), str) for message in case.messages):
        raise ValueError("`input` must be a string, or messages that each have a `role`")
    if case.must_differ and not case.origin.bad_answer:
        raise ValueError("`must_differ` needs `source.bad_answer`")
    return case


def with_changes(row: Row, changes: Mapping[str, Any]) -> Row:
    """The row with fields set, or removed where the value is `None`. Other fields keep their place."""
    spelling = {canonical_field(key): key for key in row}
    changed = row | {spelling.get(name, name): value for name, value in changes.items()}
    return {key: value for key, value in changed.items() if value is not None}


def from_cell(name: str, cell: str) -> Any:
    if name == "tolerance":
        return cell.replace(",", ".")
    value = structured(cell) if name in _NESTED else cell
    # A question or an expected phrase may itself look like JSON, as "[1]" does.
    if name == "input":
        return value if isinstance(value, list) and all(isinstance(item, dict) for item in value) else cell
    if name in _LISTS:
        return value if isinstance(value, list) and not re.fullmatch(r"\[\d+\]", cell) else cell
    return value


def _tidy(name: str, value: Any) -> Any:
    if name in _LISTS:
        items = [_as_text(item) for item in (value if isinstance(value, list) else [value]) if item != ""]
        return [field_name(str(item)) for item in items] if name == "no_signals" else items
    if name == "input" and isinstance(value, list):
        return [_with_plain_role(message) for message in value]
    if name in ("id", "category", "input"):
        return _as_text(value)
    if isinstance(value, str):
        word = field_name(value) if len(value) < 40 else value
        if name in ("status", "split") or (name == "expected_behavior" and word in (REFUSE, ANSWER)):
            return word
        if name in ("requires_citation", "must_differ"):
            return {"yes": True, "no": False}.get(word, word)
    return value


def _with_plain_role(message: Any) -> Any:
    is_message = isinstance(message, dict) and isinstance(message.get("role"), str)
    return message | {"role": field_name(message["role"])} if is_message else message


def _as_text(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, int | float) else value


@lru_cache(maxsize=1024)
def _reject_misspelt_check(name: str) -> None:
    """Unknown fields are kept, but a check that is silently not run would let a failure pass."""
    checks = [check for check in EXPECTATION if "_" in check or check == "rubric"]
    if nearest := difflib.get_close_matches(name, checks, n=1, cutoff=0.9):
        raise ValueError(f"unknown field `{name}`; did you mean `{nearest[0]}`?")
