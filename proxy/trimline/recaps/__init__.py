"""Recaps, the summaries that a model writes: the call (`model`), and who makes it and when (`writer`).

They are kept in a `store`, under a `key`.
"""
