"""Files. The only layer that knows x/y and LPS/RAS."""
