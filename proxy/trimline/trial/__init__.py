"""Proves a policy by the model's own answers: does it do the same on the view as on the original?

A `plan` picks the `samples` that a policy changes, by their `conversations`, and has an `estimate`. The `run` puts the
`questions` of each to the `upstream`, within the `budget` and with a `journal`. Three `actions` make one of the
`pairs`, which a `judge` may compare. The `findings` rest on an `interval`. The `wording` and the `page` tell the
`outcome`, with what the view `lacked` and the `remedies`.
"""
