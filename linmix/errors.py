"""The one exception that linmix raises for what it is given."""


class InputError(ValueError):
    """A formula, data or an argument that linmix refuses. The message names the cause."""
