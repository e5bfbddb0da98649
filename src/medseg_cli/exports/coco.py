"""One COCO file for all cases, joined from fragments that can be cached per case."""

from collections.abc import Iterable, Iterator

import msgspec

from medseg_cli.exports.case import CaseLoader, ExportCase, resolve_id_conflicts
from medseg_cli.exports.registry import Files
from medseg_cli.io.formats import coco


def encode_dataset(load_cases: CaseLoader) -> Iterator[tuple[None, Files]]:
    yield None, {"annotations.json": join_fragments(map(encode_fragment, load_cases()))}


def encode_fragment(case: ExportCase) -> bytes:
    """Encode the part of the file that depends on `case` alone."""
    return msgspec.msgpack.encode(coco.encode_entry(case.image_name, case.geometry, case.annotation))


def join_fragments(fragments: Iterable[bytes]) -> bytes:
    """Return `annotations.json`. The polygons are copied, not parsed."""
    entries = list(map(msgspec.msgpack.Decoder(coco.Entry).decode, fragments))
    return coco.join_entries(entries, resolve_id_conflicts(set().union(*(entry.named_ids for entry in entries))))
