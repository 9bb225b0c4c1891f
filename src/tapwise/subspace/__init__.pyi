from .batch import EigenTrack as EigenTrack
from .csp import CSP as CSP
from .neural_rule import NeuralRun as NeuralRun
from .neural_rule import neural_eigenvectors as neural_eigenvectors
from .tracker import EigenTracker as EigenTracker
