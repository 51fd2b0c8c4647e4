"""Writes the built-in summary of what the cut removes. Words are quoted, and bulk gets a line.

The summary is a log, with a section for each move of the cut, so that the prompt cache keeps the earlier sections. A
fact is one thing that a section may carry. Preserved text is text that no tool can give again, such as an approved
plan. Bulk is all other tool use.

    budget          works out the tokens that each message needs, and each section's token budget
    speech          makes facts from what the user and the model said
    bulk, outcomes  make facts from tool use and from preserved text
    facts           picks the facts that fit a budget
    compose         gathers the facts of one section, and writes it
    insert          puts the sections into the view
"""
