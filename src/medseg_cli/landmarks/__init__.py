"""Corresponding landmarks from unannotated images, by minimum description length."""
