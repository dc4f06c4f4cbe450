"""Figures, on matplotlib. Nothing imports them until one is wanted."""

try:
    import matplotlib  # noqa: F401
except ModuleNotFoundError as error:
    error.add_note("Plots need matplotlib, which is linmix's extra `plot`: pip install matplotlib")
    raise
