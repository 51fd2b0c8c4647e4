"""Summarize beyond N: facts are found by code, ranked, and written out in the conversation's own words.

`speech` finds them in what was said, `actions` in tool calls and `patterns` by the team's own expressions.
`compose` fits them, and a model's prose if there is any, into the budget, and `place` puts the result in the view.
"""
