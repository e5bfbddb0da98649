"""The export formats. Writers are imported on demand, so the command line can list the formats cheaply."""

import importlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from medseg_cli.core.errors import UsageError

if TYPE_CHECKING:
    from medseg_cli.exports.case import CaseLoader, ExportCase

type Files = dict[str, bytes]  # contents by relative path
type CaseWriter = Callable[[ExportCase], Files]
type DatasetWriter = Callable[[CaseLoader], Iterator[tuple[str | None, Files]]]  # by case id; None for shared files


@dataclass(frozen=True)
class ExportFormat:
    """The module defines the `DatasetWriter` `encode_dataset` or the `CaseWriter` `encode_case`."""

    module_name: str
    ndims: tuple[int, ...] = (2, 3)
    required_part: Literal["labels", "landmarks"] | None = None
    is_dataset: bool = False
    needs_input_file: bool = False  # whether the format copies or references the case's input image
    is_final: bool = False  # whether its reader uses the annotation as it is, instead of correcting it
    needs_volume_spacing: bool = False  # whether its 3D coordinates are read as millimetres

    def load_writer(self) -> Any:
        module = importlib.import_module(f"{__package__}.{self.module_name}")
        return module.encode_dataset if self.is_dataset else module.encode_case

    def accepts_case(self, case: ExportCase) -> bool:
        return not self.required_part or getattr(case.annotation, self.required_part) is not None


FORMATS = {
    "labelme": ExportFormat("labelme", (2,)),
    "slicer": ExportFormat("slicer"),
    "coco": ExportFormat("coco", (2,), is_dataset=True, is_final=True),
    "stl": ExportFormat("stl", (3,), "labels", is_final=True, needs_volume_spacing=True),
    "dicom-seg": ExportFormat("dicom_seg", required_part="labels", needs_input_file=True, is_final=True),
    "dicom-sr": ExportFormat("dicom_sr", needs_input_file=True, is_final=True),
    "nnunet": ExportFormat("nnunet", required_part="labels", is_dataset=True, needs_input_file=True, is_final=True),
    "imagej": ExportFormat("imagej", (2,)),
    "tps": ExportFormat("tps", required_part="landmarks", is_dataset=True, is_final=True, needs_volume_spacing=True),
    "itksnap": ExportFormat("itksnap", required_part="labels"),
}
RESULT_FORMATS = ("labelme", "slicer", "coco", "stl")  # those that --export keeps up to date in a result directory


def check_formats(names: Collection[str], ndim: int, choices: Collection[str] = RESULT_FORMATS) -> None:
    """Raise `UsageError`, with the alternatives among `choices`, if a format cannot hold `ndim` dimensions."""
    for name in names:
        if ndim not in FORMATS[name].ndims:
            alternatives = " or ".join(choice for choice in choices if ndim in FORMATS[choice].ndims)
            raise UsageError(f"the format {name} cannot hold {ndim}D results; use {alternatives}")


def encode_case_exports(names: Collection[str], case: ExportCase) -> Files:
    """Encode `case` in the per-case formats among `names`, each in a directory of its name."""
    return {
        f"{name}/{path}": data
        for name in names
        if not FORMATS[name].is_dataset and FORMATS[name].accepts_case(case)
        for path, data in FORMATS[name].load_writer()(case).items()
    }


def encode_dataset_exports(names: Collection[str], load_cases: CaseLoader) -> Files:
    """Encode the cases in the data set formats among `names`, each in a directory of its name."""
    return {
        f"{name}/{path}": data
        for name in names
        if FORMATS[name].is_dataset
        for _, files in FORMATS[name].load_writer()(load_cases)
        for path, data in files.items()
    }
