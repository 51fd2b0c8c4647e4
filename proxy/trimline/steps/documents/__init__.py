"""Select by search, for documents: `select` finds them and their question, and `chunks` keeps what matches it."""
