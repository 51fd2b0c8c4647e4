"""The dollars by team, model and hour: gathered in memory, added up in a store, and shown as JSON and as a page."""
