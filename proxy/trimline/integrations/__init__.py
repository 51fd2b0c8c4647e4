"""Runs Trimline inside other programs, with no extra network hop. Each module needs the extra of its name."""
