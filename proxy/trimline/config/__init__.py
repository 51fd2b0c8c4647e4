"""The YAML configuration.

- `schema.py` declares every key, with its type, its default and a sentence of help. A new key starts there.
- `kinds.py` has the types of values, and `presets.yaml` the built-in policies.
- `load.py` turns files into a `Config`. It reads them with `files.py`, parses them with `reader.py`, and resolves their
  policies with `policies.py`.
- `describe.py` writes the schema as JSON Schema, and resolved settings as YAML.
"""
