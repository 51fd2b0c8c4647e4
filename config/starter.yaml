# yaml-language-server: $schema=trimline.schema.json
#
#   trimline check config/starter.yaml
#   trimline serve --config config/starter.yaml
#
# A running proxy reloads this file when you save it.
# docs/configuration.md and docs/policies.md describe every key.

# Each caller's own API key is forwarded. To see what a model would receive, write "echo", which needs no key.
upstream: https://api.openai.com/v1

default_policy: starter

policies:
  starter:
    # Shadow mode changes no text. It reports what it would remove in headers, logs and metrics.
    # Change the mode to enforce when you are ready to apply the policy.
    mode: shadow

    # Always keep system and developer messages.
    pin_system: true

    # Summarize old messages only when that saves money at the model's cache prices.
    # For an agent, write clear_beyond instead. It only shortens old tool results.
    # Keep at least the last 6 steps and the last 4,000 tokens. A step is one model reply with its tool results.
    summarize_beyond: auto
    keep_last: [6 steps, 4000 tokens]

    # Shorten any request that does not fit the model's context window.
    window: auto

    # The summary quotes conditions, names and numbers from the removed messages, word for word.
    summary:
      max_tokens: 4000
      # model: gpt-4o-mini        # this model writes a summary; without this key, no model is called
      # carry: ['INC-\d+']        # text that matches goes into the summary first

    # Bring back old messages that match the latest question.
    select:
      recall: 800 tokens

    # Rules that shorten tool results. The first rule that matches a tool's name is used.
    # tool_results:
    #   - tools: [search_*]
    #     keep: [name, status]    # remove all other fields, except numbers
    #   - tools: [get_terms]
    #     pin: true               # never clear, summarize or drop these
    #   - tools: [run_tests]
    #     max_tokens: 2000
