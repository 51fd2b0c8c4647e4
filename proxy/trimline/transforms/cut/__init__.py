"""Decides where the cut stands. Messages before the cut are left out of the view.

The clearing boundary is decided with it. Between the two, messages stay, but their large tool results are shortened.

The cut moves only at a point where a request was made, so between two moves each request extends the one before and
is read from the prompt cache. Some messages behind the cut still stay: the `request` that began the current tool loop,
and the `held` messages, which cannot be had again or are needed by others. A full window may evict held messages.

    positions  says where a cut may fall, and how many tokens its view takes
    move       works out the cut that a move leads to, and lists the messages that it keeps
    cost       prices a move, keeps the running estimate of the bill, and grants recall its token budget
    rules      moves the cut and the clearing boundary for a fixed limit, for price, or for a reference
    whole      leaves the history whole for a client that is about to compact it
    window     moves the cut when the view would not fit the context window

Deciding is arithmetic on token counts and budgets. It reads no text.
"""
