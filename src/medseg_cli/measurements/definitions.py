"""Measurement definition files: parsing and validation. A file is data; nothing in it is executed."""

import difflib
import graphlib
import re
import tomllib
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec

from medseg_cli.core.errors import UsageError
from medseg_cli.core.limits import read_text, wrap_read_errors
from medseg_cli.measurements.operations import OPERATIONS, Kind

BUILT_IN_DIRECTORY = Path(__file__).with_name("built_in")
AXES = ("x", "y", "z", "-x", "-y", "-z")
RESERVED_COLUMNS = ("case", "status", "unit", "message", "calibration")
MAX_DEFINITIONS = 1000
_TABLES: dict[str, Kind] = {f"{kind}s": kind for kind in OPERATIONS}
_LOOKUPS: dict[Kind, str] = {"region": "structure", "point": "landmark"}
_REGION: tuple[Kind, ...] = ("region",)
_Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]
_VALUE_TYPES = {"fraction": _Fraction, "range": tuple[_Fraction, _Fraction], "boolean": bool}


class Key(NamedTuple):
    kind: Kind
    name: str


@dataclass(frozen=True)
class Node:
    """One region, point, line or measurement."""

    location: str  # the TOML key, for error messages
    operation: str
    operands: tuple[Key, ...] = ()
    options: dict[str, Any] = field(default_factory=dict)
    names: tuple[str, ...] = ()  # alternative names of a structure or landmark

    @property
    def dependencies(self) -> list[Key]:
        return [*self.operands, *(value for value in self.options.values() if isinstance(value, Key))]


@dataclass(frozen=True)
class Definitions:
    source: str  # the path or built-in name
    text: str
    nodes: dict[Key, Node]  # in topological order
    dimensions: dict[str, tuple[int, int]]  # the exponents of length and angle by measurement, in file order

    def get_unit(self, name: str, length_unit: str) -> str:
        """The unit of measurement `name`, such as mm², ° or an empty string."""
        factors = zip((length_unit, "°"), self.dimensions[name], strict=True)
        suffixes = {1: "", 2: "²", 3: "³"}
        return " ".join(unit + suffixes.get(exponent, f"^{exponent}") for unit, exponent in factors if exponent)

    def check_names(self, names: Iterable[tuple[str, str]]) -> None:
        """Raise if a definition needs a structure or landmark that is not in `names`, as `list_names` returns them."""
        names = set(names)
        for key, node in self.nodes.items():
            available = sorted(name for operation, name in names if operation == node.operation)
            if node.names and match_name(node.names, available) is None:
                defined = [name for (kind, name), other in self.nodes.items() if kind == key.kind and not other.names]
                message = describe_unknown(node.operation, node.names[0], [*available, *defined])
                raise UsageError(f"{self.source}: {node.location}: {message}")


def list_built_in_names() -> list[str]:
    return sorted(path.stem for path in BUILT_IN_DIRECTORY.glob("*.toml"))


def load_definitions(name_or_path: str | Path) -> Definitions:
    """Load a file or, if there is none at that path, the built-in definitions of that name, such as `hka`."""
    path = Path(name_or_path)
    if not path.is_file():
        if (name := str(path).removesuffix(".toml")) not in (names := list_built_in_names()):
            raise UsageError(f"{path}: no such file; the built-in definitions are {', '.join(names)}")
        path = BUILT_IN_DIRECTORY / f"{name}.toml"
    with wrap_read_errors(path, "measurement definitions"):
        text = read_text(path)
    return parse_definitions(text, str(name_or_path))


def parse_definitions(text: str, source: str = "definitions") -> Definitions:
    try:
        tables = tomllib.loads(text)
        nodes = _sort_nodes(_Parser(tables).parse_tables())
        dimensions = _compute_dimensions(nodes)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{source}: {error}") from None
    return Definitions(source, text, nodes, {name: dimensions[name] for name in tables["measurements"]})


def match_name(alternatives: Iterable[str], available: Collection[str]) -> str | None:
    """The first alternative in `available`. An exact match precedes one that ignores case and separators."""
    for name in alternatives:
        if name in available:
            return name
        if match := next((other for other in available if _normalize_name(other) == _normalize_name(name)), None):
            return match
    return None


class _Parser:
    def __init__(self, tables: dict[str, Any]) -> None:
        for name, table in tables.items():
            if name not in _TABLES:
                raise ValueError(describe_unknown("table", name, _TABLES))
            if not isinstance(table, dict):
                raise ValueError(f"{name} must be a table, [{name}]")
        if not tables.get("measurements"):
            raise ValueError("the table [measurements] is missing or empty")
        self.entries = {Key(_TABLES[table], name): entry for table in tables for name, entry in tables[table].items()}
        if len(self.entries) > MAX_DEFINITIONS:
            raise ValueError(f"{len(self.entries)} definitions exceed the limit of {MAX_DEFINITIONS}")
        self.nodes: dict[Key, Node] = {}

    def parse_tables(self) -> dict[Key, Node]:
        for key, entry in self.entries.items():
            location = f"{key.kind}s.{key.name}"
            try:
                self.nodes[key] = self._parse_entry(key, entry, location)
            except ValueError as error:
                raise ValueError(f"{location}: {error}") from None
        return self.nodes

    def _parse_entry(self, key: Key, entry: Any, location: str) -> Node:
        operations = OPERATIONS[key.kind]
        if key.kind == "measurement" and key.name in RESERVED_COLUMNS:
            raise ValueError("the name is reserved for a column of the table")
        if not (isinstance(entry, dict) and entry):
            raise ValueError(f'expected a table, such as {{ {next(iter(operations))} = ["..."] }}')
        if not (name := next((name for name in entry if name in operations), None)):
            raise ValueError(describe_unknown("operation", next(iter(entry)), operations))
        operation, operands = operations[name], [entry[name]] if isinstance(entry[name], str) else entry[name]
        if not (isinstance(operands, list) and operands and all(isinstance(item, str) and item for item in operands)):
            raise ValueError(f"{name} must be a name or a list of names, not {entry[name]!r}")
        options = {}
        for option in (option for option in entry if option != name):
            if option not in operation.options:
                raise ValueError(describe_unknown(f"option of {name}", option, operation.options))
            options[option] = self._parse_option(option, operation.options[option], entry[option], location)
        if absent := [option for option in operation.required if option not in options]:
            raise ValueError(f"{name} needs the option {absent[0]}")
        if operation.function is None:
            return Node(location, name, options=options, names=tuple(operands))
        signatures = operation.signatures or (_REGION * len(operands),)
        if not (candidates := [kinds for kinds in signatures if len(kinds) == len(operands)]):
            expected = " or ".join(f"[{', '.join(kinds)}]" for kinds in signatures)
            raise ValueError(f"{name} takes {expected}, not {operands}")
        kinds = next((kinds for kinds in candidates if Key(kinds[-1], operands[-1]) in self.entries), candidates[-1])
        keys = tuple(self._resolve_key(Key(*pair), location) for pair in zip(kinds, operands, strict=True))
        return Node(location, name, keys, options)

    def _parse_option(self, option: str, value_type: Any, value: Any, location: str) -> Any:
        try:
            parsed: Any = msgspec.convert(value, _VALUE_TYPES.get(value_type, str))
        except msgspec.ValidationError as error:
            raise ValueError(f"{option} = {value!r} is invalid: {error}") from None
        if value_type == "range" and parsed[0] >= parsed[1]:
            raise ValueError(f"{option} = {value!r} must be increasing")
        return parsed if value_type in _VALUE_TYPES else self._resolve_key(Key(value_type, parsed), location)

    def _resolve_key(self, key: Key, location: str) -> Key:
        """An undefined region is a structure, an undefined point a landmark, and an undefined line a world axis."""
        if key in self.entries:
            return key
        if key.kind in _LOOKUPS:
            self.nodes.setdefault(key, Node(location, _LOOKUPS[key.kind], names=(key.name,)))
        elif key.kind == "line" and key.name in AXES:
            self.nodes.setdefault(key, Node(location, "world_axis"))
        else:
            defined = [other.name for other in self.entries if other.kind == key.kind]
            raise ValueError(describe_unknown(key.kind, key.name, defined + list(AXES) * (key.kind == "line")))
        return key


def _sort_nodes(nodes: dict[Key, Node]) -> dict[Key, Node]:
    try:
        order = graphlib.TopologicalSorter({key: node.dependencies for key, node in nodes.items()}).static_order()
        return {key: nodes[key] for key in order}
    except graphlib.CycleError as error:
        cycle = error.args[1]
        path = " -> ".join(key.name for key in reversed(cycle))
        raise ValueError(f"{nodes[cycle[0]].location}: the definition is circular: {path}") from None


def _compute_dimensions(nodes: dict[Key, Node]) -> dict[str, tuple[int, int]]:
    dimensions: dict[str, tuple[int, int]] = {}
    for key, node in nodes.items():
        if node.operation in ("ratio", "difference"):
            first, second = (dimensions[operand.name] for operand in node.operands)
            if node.operation == "difference" and first != second:
                raise ValueError(f"{node.location}: the operands of difference have different units")
            dimensions[key.name] = (first[0] - second[0], first[1] - second[1]) if node.operation == "ratio" else first
        elif key.kind == "measurement":
            dimensions[key.name] = OPERATIONS[key.kind][node.operation].dimension
    return dimensions


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name).casefold()


def describe_unknown(description: str, name: str, valid_names: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(name, list(valid_names), n=1, cutoff=0)
    return f"unknown {description} {name!r}; " + (f"the nearest is {nearest[0]!r}" if nearest else "there are none")
