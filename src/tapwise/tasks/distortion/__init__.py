"""The machinery of ``cancel(nonlinear=True)``: `fit` builds a `model` from a few `terms`."""
