"""The forms in which people hold their traffic.

`scanning` takes values from a file. Those of a coding agent make an `agent_history`. In any other, `finding` looks for
model calls among `spans`, `attributes` and `members`, each with its `facts`, `request_fields` and `stated_usage`, and
`spellings` turns them into what an API takes. `dates` reads the times that are not in a standard form.
"""
