"""Runs logged conversations through policies, with no network, and recommends a policy.

A *transcript* is one logged history. A *value* is an id, amount, name or rare phrase that a logged reply took from its
history, and a policy *loses* it if it would have been out of view. The *warm* bill is with the provider's prompt cache,
and the *cold* bill without it. Every figure is compared with *sending everything*.

- `logs` reads files into the types in `transcript`. `examples` has built-in conversations.
- `requests` rebuilds the requests that a transcript stands for.
- `comparison` sends each request through every policy. It adds up each policy's `bill` and `losses`.
- `processes` divides the policies among the processors.
- `mentions` finds the candidates for values in a text.
- `spending` and `cache_misses` explain the bill for sending everything.
- `repairs` prices the remedies for tools and system prompts that keep changing.
- `recommendation` chooses a policy. `report` puts the result into words, and `page` into HTML.
"""
