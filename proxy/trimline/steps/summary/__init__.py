"""Summarize beyond N. Words stay, and bulk goes: the summary is a log, with a section for each move of the cut.

As messages arrive, `briefs` finds the text that no tool can give again, and `worth` adds up the room that each needs.
`sections` turns that into allowances. At a move, facts come from what was said (`speech`, with `excerpts` where that
does not fit), from the briefs, from the `bulk` of tool use (`calls`, `outcomes`, `records`, `names`), and from the
team's `patterns`. `compose` has them picked and written, and `place` puts the result in the view.
"""
