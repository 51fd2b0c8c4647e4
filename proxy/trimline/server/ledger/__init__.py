"""The dollars by team, model and hour: gathered in memory, added up in a store, and shown as JSON and as a page.

Each request adds its `figures` to one of the `rows`. `savings` sums them, and `losses` warns, by their `causes`.
"""
