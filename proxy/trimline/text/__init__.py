"""Text, with no notion of messages: token counts, exact JSON, sentences, facts, chunks and search.

Everything here runs in time linear in its input. A call into C holds the interpreter lock and so stalls every
open stream, which is why long text is worked through in bounded slices.
"""
