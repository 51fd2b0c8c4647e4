"""Summarize beyond N: a log in the conversation's own words, with a section for each move of the cut.

`worth` and `sections` settle what each section may take. Facts come from what was said (`quotes`, `speech`, `replies`),
from tool use (`calls`, `actions`) and from the team's `patterns`. `compose` picks them, `writing` spells them out, and
`place` puts the result in the view.
"""
