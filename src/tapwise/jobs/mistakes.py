"""The errors that a user can mend, as opposed to faults in tapwise."""

from tapwise.core.errors import DivergenceError

MISTAKES = (ValueError, OSError, MemoryError, DivergenceError, NotImplementedError)


def explain(problem: BaseException) -> str:
    """The cause and the remedy."""
    if isinstance(problem, MemoryError):
        return "there is not enough memory; pick fewer columns, or split the recording"
    return str(problem)
