"""The errors that callers may want to tell from a plain ``ValueError``."""


class DivergenceError(ArithmeticError):
    """A method blew up. The message names the setting at fault and a value that would work."""


class ModelFileError(ValueError):
    """A model file is damaged, is not a tapwise model, or comes from a newer tapwise."""
