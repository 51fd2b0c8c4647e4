"""The YAML configuration: its keys (`schema`), how a file becomes a `Config` (`load`), presets, and team lookup."""
