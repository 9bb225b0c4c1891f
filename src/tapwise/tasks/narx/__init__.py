"""The machinery of ``identify(nonlinear=True)``: a sparse model of past inputs and outputs.

`fitting` takes records to a `model`. On the way, `search` goes through the structures that `lags`
proposes, `training` fits each to a `table`, and `trials` scores its free run on hidden samples.
"""
