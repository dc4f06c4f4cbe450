"""The functions that users call, and `Model`."""
