"""Edits the results of tool calls.

rules        applies the first matching rule of the policy's `tool_results` to each result
fields       carries out `keep` and `drop`
tables       carries out `compact`
shorten      carries out `max_tokens`, and shortens results that are too large for the context window
search_hits  keeps the passages of a result that match its query, after `keep` and `drop` and before `max_tokens`
pointers     brings back a removed result that a later one only points to
calls        reads a call's arguments, and pairs each result with its call
"""
