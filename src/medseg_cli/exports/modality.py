"""Whether images are CT, which nnU-Net normalises by the data set's intensities instead of each image's."""

import logging
from collections.abc import Mapping
from typing import Literal

import numpy as np

from medseg_cli.core.errors import InputError
from medseg_cli.exports.case import ExportCase
from medseg_cli.io.formats.dicom_headers import read_dataset

type Modality = Literal["ct", "hounsfield", "other", "unknown"]  # "hounsfield" is CT by its values alone

_log = logging.getLogger(__name__)
_AIR_HU, _GAP_HU, _MIN_TISSUE_HU = (-1100, -700), (-650, -250), -200
_MIN_FRACTION = 0.01  # of the pixels, for air and for tissue
_MAX_SAMPLE_COUNT = 10**6


def detect_modality(case: ExportCase, pixels: np.ndarray) -> Modality:
    """`--modality` takes precedence over the DICOM attribute, and that over the values."""
    if case.options.modality:
        return "ct" if case.options.modality == "ct" else "other"
    if case.source and case.is_dicom:
        modality = read_dataset(case.source.files[0], include_pixels=False).get("Modality")
        if modality and modality not in ("OT", "SC"):
            return "ct" if modality == "CT" else "other"
    if has_hounsfield_histogram(pixels):
        return "hounsfield"
    return "unknown" if pixels.ndim == 3 else "other"


def has_hounsfield_histogram(pixels: np.ndarray) -> bool:
    """Whether there are peaks of air and of tissue, with few values between them."""
    values = pixels.ravel()[:: 1 + pixels.size // _MAX_SAMPLE_COUNT]
    air, gap = (np.mean((values >= low) & (values <= high)) for low, high in (_AIR_HU, _GAP_HU))
    return bool(air > max(_MIN_FRACTION, 2 * gap) and np.mean(values > _MIN_TISSUE_HU) > _MIN_FRACTION)


def is_ct_dataset(modalities: Mapping[str, Modality]) -> bool:
    """Warn if the answer is an inference. Raise `InputError` if the cases, given by id, contradict each other."""
    examples = {modality: case_id for case_id, modality in modalities.items()}
    ct_example = examples.get("ct") or examples.get("hounsfield")
    if ct_example and "other" in examples:
        raise InputError(
            f"{ct_example} is CT but {examples['other']} is not; export them separately, or give --modality"
        )
    if ct_example and examples.keys() != {"ct"}:
        _log.warning(
            "exporting as CT, because %s is in Hounsfield units; give --modality ct or other to decide", ct_example
        )
    elif examples.keys() == {"unknown"}:
        _log.warning(
            "not exporting as CT, because no volume states its modality or is in Hounsfield units; "
            "give --modality ct or other to decide"
        )
    return bool(ct_example)
