"""Who is speaking in a message: a person who typed, a tool whose result it carries, or the client itself.

`attribute` decides, once for each message. `tags` finds what a client wrapped, `loaded` what it added with no tag, and
`prompted_calls` the calls that a model wrote as text.
"""
