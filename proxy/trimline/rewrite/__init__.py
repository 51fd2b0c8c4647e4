"""The machinery of a rewrite: a fold that decides, then a render that writes. Nothing here does I/O.

`pipeline` lists the steps and runs them, `request` reads a body into the fold, `memo` finds how much of it was folded
before, and `report` says what was done.
"""
