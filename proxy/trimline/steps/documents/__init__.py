"""Select by search, for documents.

`select` finds them and their question, `chunks` keeps what matches it, and `restore` gives the rest back on request.
"""
