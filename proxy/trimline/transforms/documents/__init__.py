"""Shortens long documents to the passages that match the question, for `select.keep_documents`.

select   finds the documents and their question in a user's message or in the system message
chunks   keeps the chunks that match, within a token budget, and puts a notice at each gap
restore  gives the rest back when the user asks for a whole document
"""
