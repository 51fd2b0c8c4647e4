"""Keep the last N. The cut moves only where a request was made, so between moves each request extends the one before.

`places` says where a cut may fall, `held` what stays behind it, and `move` what a move to there makes of it. Four
rules ask for a move: `by_length`, `by_price`, `for_links` and `to_fit`. `moving_price` prices one from its `outline`,
`account` keeps the bill, and `kept` lists the messages that a cut leaves.
"""
