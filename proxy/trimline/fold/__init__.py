"""A conversation, and how it grows. Nothing here does I/O, or knows which steps there are.

Each message is admitted once, and becomes an `entry`. At each point where a request was made, a `standing` is decided
from the entries so far and the `premises`. Neither looks ahead, so a cold request, which starts from nothing, and a
warm one, which starts from a remembered `conversation`, run the same code and come to the same result.

What steps work out on the way is `derived`, and belongs to the conversation. `conversations` finds and keeps them.
"""
