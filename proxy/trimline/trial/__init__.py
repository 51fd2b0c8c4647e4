"""Tests a policy on a real model: does the model give the same answer to the view as to the original history?

A *sample* is a logged request that a policy changes. It is put to the model as three *questions*: twice as the
original and once as the view. Each answer is reduced to an *action*, and the three actions make one *pair*. The *loss*
is how much less the view agrees with the original than the original agrees with itself.

- `plan` chooses the samples, and estimates their cost.
- `run` works through the plan. It writes `questions` and sends them to the `upstream`, within the `budget`.
- `actions` reads the answers, and `pairs` compares them.
- `findings` holds the statistics, and gives each policy its verdict.
- `remedy` finds the one change to a policy that repairs the most pairs.
- `report` puts the result into words and into HTML.
"""
