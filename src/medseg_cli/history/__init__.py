"""The record of what people did to each case, for result directories and atlases. See docs/history.md."""
