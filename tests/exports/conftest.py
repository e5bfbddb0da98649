import shutil
import subprocess
from dataclasses import replace

import highdicom
import numpy as np
import PIL.Image
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.uid import CTImageStorage, DigitalXRayImageStorageForPresentation, ExplicitVRLittleEndian, generate_uid
from scipy import ndimage

from medseg_cli.core.annotation import LabelMap
from medseg_cli.core.result import Result
from medseg_cli.core.settings import Settings
from medseg_cli.io.cases import find_case
from medseg_cli.io.images import read_image
from medseg_cli.results.records import RunRecord
from medseg_cli.results.store import ResultStore
from medseg_cli.storage.hdf5 import Provenance
from medseg_cli.storage.schemas.result import PredictionOrigin


class ExportStudy:
    """Input files that other libraries wrote, and a result directory with given predictions."""

    def __init__(self, directory, medseg):
        self.directory, self.output = directory, directory / "export"
        self.store, self._medseg = ResultStore(directory / "results"), medseg
        (directory / "scans").mkdir()

    def create_labels(self, shape, seed=0, overlap=False):
        """Random structures with holes, islands in holes, many components and single pixels, and unsafe names."""
        fields = [
            ndimage.gaussian_filter(noise, seed % 4 * 0.8)
            for noise in np.random.default_rng(seed).normal(size=(2, *shape))
        ]
        layers = [np.array([8, 0, 1, 2035, 0, 1])[np.digitize(fields[0] / fields[0].std(), [-1.5, -0.7, 0, 0.7, 1.5])]]
        names = {1: "=1+1", 8: "../Schädel: a\\b", 2035: "<b>"}
        if overlap:
            layers.append(np.where(fields[1] > np.median(fields[1]), 9, 0))
            names[9] = 'the "lung"'
        return LabelMap.from_layers([layer.astype(np.uint16) for layer in layers], dict(sorted(names.items())))

    def write_png(self, name="a.png", shape=(30, 40)):
        pixels = np.random.default_rng(list(name.encode())).integers(0, 256, shape, np.uint8)
        PIL.Image.fromarray(pixels).save(path := self.directory / "scans" / name)
        return path

    def write_volume(self, shape=(8, 10, 12), spacing=(1, 2, 3), direction=None):
        """A NIfTI file, oblique by default."""
        direction = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0] if direction is None else direction
        image = sitk.GetImageFromArray(np.random.default_rng(0).integers(-1000, 2000, shape, np.int16))
        image.SetSpacing(spacing)
        image.SetOrigin((100, 200, 300))
        image.SetDirection(np.ravel(direction).tolist())
        sitk.WriteImage(image, path := self.directory / "scans/a.nii.gz")
        return path

    def write_dicom(self, name="a.dcm", shape=(30, 40), **attributes):
        """An anonymised radiograph by default: it lacks most type 2 attributes."""
        dataset = pydicom.Dataset()
        dataset.file_meta = pydicom.dataset.FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        pixels = np.random.default_rng(list(name.encode())).integers(0, 4096, shape, np.uint16)
        dataset.set_pixel_data(pixels, "MONOCHROME2", 12, generate_instance_uid=False)
        defaults = {
            "SOPClassUID": DigitalXRayImageStorageForPresentation,
            "SOPInstanceUID": generate_uid(entropy_srcs=[name]),
            "StudyInstanceUID": "1.2.3",
            "SeriesInstanceUID": "1.2.4",
            "Modality": "DX",
            "SpecificCharacterSet": "ISO_IR 100",
            "PatientName": "Müller^Test",
            "ImagerPixelSpacing": [0.2, 0.3],
        }
        dataset.update({keyword: value for keyword, value in (defaults | attributes).items() if value is not None})
        (path := self.directory / "scans" / name).parent.mkdir(exist_ok=True)
        dataset.save_as(path, enforce_file_format=True)
        return path

    def write_series(self, depths, shape=(10, 12), **attributes):
        """Coronal CT slices, whose file names are not in spatial order."""
        for number, depth in zip(np.random.default_rng(0).permutation(len(depths)), depths, strict=True):
            self.write_dicom(
                f"a/{number}.dcm",
                shape,
                SOPClassUID=CTImageStorage,
                Modality="CT",
                PixelSpacing=[0.5, 0.8],
                ImagerPixelSpacing=None,
                ImageOrientationPatient=[1, 0, 0, 0, 0, -1],
                ImagePositionPatient=[10, 20 + depth, 30],
                **{"FrameOfReferenceUID": "1.2.5"} | attributes,
            )
        return self.directory / "scans/a"

    def write_multi_frame(self, depths):
        """An enhanced CT with the orientation in each frame's functional groups."""
        shared_groups, frame_groups = pydicom.Dataset(), [pydicom.Dataset() for _ in depths]
        shared_groups.PixelMeasuresSequence = highdicom.PixelMeasuresSequence([0.5, 0.8], 2)
        for groups, z in zip(frame_groups, depths, strict=True):
            groups.PlaneOrientationSequence = highdicom.PlaneOrientationSequence("PATIENT", [1, 0, 0, 0, 1, 0])
            groups.PlanePositionSequence = highdicom.PlanePositionSequence("PATIENT", [0, 0, z])
        return self.write_dicom(
            shape=(len(depths), 10, 16),
            SOPClassUID=pydicom.uid.EnhancedCTImageStorage,
            Modality="CT",
            FrameOfReferenceUID="1.2.5",
            ImagerPixelSpacing=None,
            SharedFunctionalGroupsSequence=[shared_groups],
            PerFrameFunctionalGroupsSequence=frame_groups,
        )

    def add_case(self, path, labels=None, landmarks=None, exports=(), image_sides=(), **fields):
        source = find_case(path)
        sides = [replace(source, stem=f"{source.stem}_{side}", image_side=side) for side in image_sides]
        sources = self.store.register_sources(sides or [source], "medseg transfer")
        self.store.start_run(RunRecord("medseg transfer", Settings(), tuple(exports)))
        result = Result(1.0, labels=labels, landmarks=landmarks, **fields)
        provenance = Provenance(Settings(), {"image": source.hash_files()})
        for source in sources:
            self.store.save_prediction(source, read_image(source), result, provenance, PredictionOrigin())

    def run_export(self, format_name, *arguments, status=0):
        command = ("export", self.store.directory, "--to", format_name, "-o", self.output, *arguments)
        return self._medseg(*command, status=status).stderr

    def list_exported_files(self):
        paths = (path.relative_to(self.output).as_posix() for path in self.output.rglob("*") if path.is_file())
        return sorted(path for path in paths if not path.startswith("."))


@pytest.fixture
def study(tmp_path, medseg, monkeypatch):
    """Cases run in this process, so that each library is imported once."""

    def run_inline(function, jobs, items):
        return ((index, function(item)) for index, item in items.items())

    monkeypatch.setattr("medseg_cli.pipeline.child.run_in_child", run_inline)
    return ExportStudy(tmp_path, medseg)


@pytest.fixture
def list_dicom_errors():
    if not shutil.which("dciodvfy"):
        pytest.skip("dciodvfy of dicom3tools is not installed")

    def list_dicom_errors(path):
        lines = subprocess.run(["dciodvfy", path], capture_output=True, text=True, errors="replace").stderr.splitlines()
        assert {"Segmentation", "ComprehensiveSR", "Comprehensive3DSR"} & set(lines), lines
        return [line for line in lines if "Error" in line]

    return list_dicom_errors


@pytest.fixture
def assert_masks_equal():
    def assert_masks_equal(masks_by_name, labels):
        assert masks_by_name.keys() == set(labels.names.values())
        for label, name in labels.names.items():
            np.testing.assert_array_equal(masks_by_name[name], labels.get_mask(label), name)

    return assert_masks_equal


@pytest.fixture
def get_masks():
    return lambda labels: {name: labels.get_mask(label) for label, name in labels.names.items()}
