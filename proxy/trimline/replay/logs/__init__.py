"""Reads the logs of gateways, tracing tools and coding agents into transcripts.

A *record* is one JSON value or one table row of a file. A *call* is a request to a model, found at any depth of a
record. A *plain name* is a field's name in lower case with letters only, so that `topP` and `top_p` are the same.

- `reader` is the entry point. It turns each call into a transcript, or says why it cannot.
- `files` takes the records out of JSON, JSON Lines, CSV and TSV files.
- `agent_sessions` reads the session files of Claude Code and Codex, which have events instead of calls.
- `opencode` reads the sessions that OpenCode exports.
- `calls` finds the calls in a record or a trace.
- `messages`, `fields` and `usage` convert a call's history, its other fields and its token counts.
- `records` looks up a field however it is spelled, and `dates` reads times that are in no standard form.
"""
