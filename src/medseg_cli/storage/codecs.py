"""Codecs between Python values and HDF5 members. A schema is a tree of these."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import h5py
import msgspec
import numpy as np

from medseg_cli.core.limits import MAX_DATASET_BYTES, check_count

type Tree = dict[str, Any]  # a group's members by name: attribute values, unread datasets and subtrees
_REQUIRED = object()


class Codec(Protocol):
    def write(self, group: h5py.Group, name: str, value: Any) -> None: ...

    def read(self, node: Any) -> Any: ...


@dataclass(frozen=True)
class Attribute:
    """A scalar of `scalar_type`."""

    scalar_type: type

    def write(self, group: h5py.Group, name: str, value: Any) -> None:
        group.attrs[name] = self.scalar_type(value)

    def read(self, node: Any) -> Any:
        return self.scalar_type(node)


@dataclass(frozen=True)
class JsonAttribute:
    """A msgspec structure as JSON text."""

    struct_type: type

    def write(self, group: h5py.Group, name: str, value: Any) -> None:
        group.attrs[name] = msgspec.json.encode(value).decode()

    def read(self, node: str) -> Any:
        return msgspec.json.decode(node, type=self.struct_type)


@dataclass(frozen=True)
class Dataset:
    """A NumPy array. Compression pays only for label maps."""

    compressed: bool = False

    def write(self, group: h5py.Group, name: str, value: np.ndarray) -> None:
        group.create_dataset(name, data=value, compression=1 if self.compressed and value.size else None)

    def read(self, node: h5py.Dataset | np.ndarray) -> np.ndarray:
        if not isinstance(node, h5py.Dataset):  # computed by a migration
            return node
        if node.is_virtual or node.external:
            raise ValueError(f"{node.name} stores its data in another file, which is not followed")
        check_count(node.nbytes, MAX_DATASET_BYTES, f"bytes in {node.name}")
        return np.asarray((node.asstr() if h5py.check_string_dtype(node.dtype) else node)[()])


@dataclass(frozen=True)
class Items:
    """A sequence. Scalars form one dataset; other items form a group of `0`, `1`, ... with the attribute `length`."""

    item_codec: Codec
    container: type = tuple

    def write(self, group: h5py.Group, name: str, value: Sequence) -> None:
        if isinstance(self.item_codec, Attribute):
            scalar_type = self.item_codec.scalar_type
            dtype = h5py.string_dtype() if scalar_type is str else scalar_type
            group.create_dataset(name, data=np.array(list(map(scalar_type, value)), dtype))
        else:
            subgroup = group.create_group(name)
            subgroup.attrs["length"] = len(value)
            for index, item in enumerate(value):
                self.item_codec.write(subgroup, str(index), item)

    def read(self, node: Any) -> Any:
        # Version 1 stores every empty sequence as a dataset.
        items = (node[str(i)] for i in range(node["length"])) if isinstance(node, dict) else ARRAY.read(node).tolist()
        return self.container(map(self.item_codec.read, items))


@dataclass(frozen=True)
class Dictionary:
    """A mapping, as a group of the sequences `keys` and `values`."""

    key_codec: Codec
    value_codec: Codec

    def write(self, group: h5py.Group, name: str, value: Mapping) -> None:
        subgroup = group.create_group(name)
        Items(self.key_codec).write(subgroup, "keys", list(value))
        Items(self.value_codec).write(subgroup, "values", list(value.values()))

    def read(self, node: Tree) -> dict:
        keys, values = Items(self.key_codec).read(node["keys"]), Items(self.value_codec).read(node["values"])
        return dict(zip(keys, values, strict=True))


@dataclass(frozen=True)
class Member:
    """One row of a member table. The member is absent from the file when its value is `default`."""

    codec: Codec
    field: str | None = None  # the dataclass field, if it is not named as the member
    default: Any = _REQUIRED


class Record:
    """A dataclass as a group. `members` lists every field under its name in the file."""

    def __init__(self, record_type: type, /, **members: Codec | Member) -> None:
        self.record_type = record_type
        self.members = {name: row if isinstance(row, Member) else Member(row) for name, row in members.items()}
        table_fields = {member.field or name for name, member in self.members.items()}
        if mismatched := table_fields ^ {field.name for field in dataclasses.fields(record_type)}:
            raise TypeError(f"the member table and the fields of {record_type.__name__} differ in {sorted(mismatched)}")

    def write(self, group: h5py.Group, name: str, value: Any) -> None:
        subgroup = group.require_group(name)
        for member_name, member in self.members.items():
            field_value = getattr(value, member.field or member_name)
            if not (type(field_value) is type(member.default) and field_value == member.default):
                member.codec.write(subgroup, member_name, field_value)

    def read(self, node: Tree) -> Any:
        fields = {member.field or name: self.read_member(node, name) for name, member in self.members.items()}
        return self.record_type(**fields)

    def read_member(self, node: Tree, member_path: str) -> Any:
        """Read one member. `member_path` may lead through nested records, as in `image/grid`."""
        name, _, subpath = member_path.partition("/")
        member = self.members[name]
        if name not in node and member.default is not _REQUIRED:
            return member.default
        if subpath and isinstance(member.codec, Record):
            return member.codec.read_member(node[name], subpath)
        return member.codec.read(node[name])


def make_optional(codec: Codec, field: str | None = None) -> Member:
    """A member that is absent when its field is None."""
    return Member(codec, field, default=None)


BOOL, INT, FLOAT, STRING = Attribute(bool), Attribute(int), Attribute(float), Attribute(str)
ARRAY = Dataset()
