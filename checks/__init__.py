"""Checks that are too slow or too heavy to install for the default test command. See docs/development.md."""
