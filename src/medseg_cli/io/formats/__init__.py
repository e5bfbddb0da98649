"""Other programs' file formats, one module each. Readers raise ValueError; their callers name the file."""
