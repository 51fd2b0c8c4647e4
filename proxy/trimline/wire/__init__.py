"""All that is known of the APIs: request bytes to messages and back, answers, addresses, and the rules of validity.

A `body` is split into its `envelope` and the items of its history. A dialect reads each item into a `message`, which
keeps the bytes that it came as, and is forwarded as those bytes unless a step edits its text.
"""
