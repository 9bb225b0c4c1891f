"""The machinery of `cancel` and linear `identify`: short paths by robust least squares.

`regression` prepares the recordings. `search` starts where `lag_search` points, and makes one
`fit` after another from `normal_equations`, with the `trust` in each sample and a `selection` of
lags. A path that stands still may get slow `tails`. One that does not is followed by `changes`
(with `local_fits` and `switches`) and then by `tracking`. `outputs` joins the paths of several
outputs into one model.
"""
