"""Sparse MRF Appearance Models."""
