"""Trimline inside other programs, with no extra hop. Each module needs the extra of its name."""
