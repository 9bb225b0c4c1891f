"""The engine of `equalize`.

`acquisition` finds the training symbols and `blind` does without them. `design` turns either
start into an equalizer by least squares, and `loop` runs that equalizer over the symbols.
"""
