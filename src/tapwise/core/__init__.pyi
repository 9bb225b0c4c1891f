from .errors import DivergenceError as DivergenceError
from .errors import ModelFileError as ModelFileError
from .filter import Filter as Filter
from .filter import Run as Run
