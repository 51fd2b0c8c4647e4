"""Tells who is speaking in a message: a person who typed, a tool whose result it carries, or the client itself.

attribute       decides that once for each message
tags            finds the text that a client or a tool added to a user message
prompted_calls  finds the tool calls that a model wrote as text
"""
