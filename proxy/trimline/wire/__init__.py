"""Request bytes to messages and back, and the rules that a list of messages must obey.

A message keeps the bytes that it came as, and is forwarded as those bytes unless a step edits its text.
"""
