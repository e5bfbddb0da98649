"""Dense descriptors and interest points."""
