# yaml-language-server: $schema=trimline.schema.json
#
#   trimline check config/starter.yaml
#   trimline serve --config config/starter.yaml
#
# Saving this file reloads a running proxy. Every key is described in docs/policies.md and docs/teams.md.

# Each caller's own API key is forwarded. Write "echo" to see what would be sent, with no key.
upstream: https://api.openai.com/v1

default_policy: starter

policies:
  starter:
    # shadow works out the rewrite, reports it in headers, logs and metrics, and changes no text.
    # Change it to enforce once you like what you see.
    mode: shadow

    # System and developer messages are never cut.
    pin_system: true

    # The cut moves only when that pays at the model's own cache prices, and then keeps at least this much.
    summarize_beyond: auto
    keep_last: [6 steps, 4000 tokens]

    # A request that is too long for its model is made to fit.
    window: auto

    # Conditions, names and numbers from behind the cut are carried word for word.
    summary:
      max_tokens: 4000
      # model: gpt-4o-mini        # adds a model's recap; without it no model is called
      # carry: ['INC-\d+']        # patterns that are always carried

    # Search brings back old messages that match the latest question.
    select:
      recall: 800 tokens

    # The first rule that matches a tool's name wins.
    # tool_results:
    #   - tools: [search_*]
    #     keep: [name, status]    # other fields are stripped, except numbers
    #   - tools: [get_terms]
    #     pin: true               # never summarized or dropped
    #   - tools: [run_tests]
    #     max_tokens: 2000
