"""Edits the results of tool calls.

rules        applies the first matching rule of the policy's `tool_results` to each result
fields       carries out `keep` and `drop`
tables       carries out `compact`
shorten      shortens one result to a number of tokens, for `max_tokens` and for every other use
excerpt      sets the shortener up for the few dozen tokens that an old result gets
clear        clears old results, and shortens those that are too large for the context window
search_hits  keeps the passages of a result that match its query, after `keep` and `drop` and before `max_tokens`
pointers     brings back a removed or cleared result that a later one only points to
calls        reads a call's arguments, and pairs each result with its call
effects      works out from its shape whether a call reads, searches, edits or runs something
"""
