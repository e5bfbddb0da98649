"""What calibrated an image's lengths, derived from `Grid.spacing_source`."""

from medseg_cli.core.image import Grid

_SOURCES_BY_CALIBRATION = {
    "marker": ("PixelSpacing/FIDUCIAL",),
    "manual": ("--spacing", "ImageJ", "SCALE"),
    "patient": (
        *("PixelSpacing/GEOMETRY", "PixelSpacing/corrected", "PixelSpacing/ImagePlane", "PixelMeasuresSequence"),
        *("EstimatedRadiographicMagnificationFactor", "DistanceSourceToPatient", "RadiationMachineSAD", "OME"),
    ),
    "support": ("DistanceSourceToPatient/support",),
    "detector": ("ImagerPixelSpacing", "NominalScannedPixelSpacing", "ImagePlanePixelSpacing"),
}
_CALIBRATIONS_BY_SOURCE = {source: name for name, sources in _SOURCES_BY_CALIBRATION.items() for source in sources}
CALIBRATIONS = (*_SOURCES_BY_CALIBRATION, "unknown", "none")


def get_calibration(grid: Grid) -> str:
    """Return one of `CALIBRATIONS`. Without a statement, only a 2D image can be a magnified projection."""
    if not grid.spacing_source:
        return "none"
    return _CALIBRATIONS_BY_SOURCE.get(grid.spacing_source, "patient" if grid.ndim == 3 else "unknown")
