"""Brings back the old text that matches what the user asks, for `select.recall`.

A passage is a message, or a part of a long one. Its place is its position in the index. It is hidden if the model no
longer sees it.

    passages  builds the index of a history's passages
    search    picks the hidden passages that best match a question, and writes them as one block
    insert    adds that block to the user's message, within the token budget that the cut granted
"""
