# yaml-language-server: $schema=trimline.schema.json
#
# Several teams in front of one LLM gateway, such as LiteLLM. Needs ADMIN_KEY, PAYMENTS_KEY and OPENAI_API_KEY.

# Callers' own gateway keys are forwarded, so the gateway's budgets and logs stay per caller.
upstream:
  url: ${GATEWAY_URL:-http://localhost:4000/v1}
  timeouts: {connect: 5s, read: 10m}

# Replicas share model-written summaries here, and so forward the same bytes.
store: ${REDIS_URL:-redis://localhost:6379/0}
admin_key: ${ADMIN_KEY}

# What the price table cannot know: the gateway's own names. Prices are dollars for a million tokens.
models:
  support-prod: {same_as: claude-sonnet-4-5}
  "house-*": {window: 32000, input: 0.20, cache_read: 0.02, cache: prefix}

default_policy: observe

policies:
  observe:
    extends: default
    mode: shadow

  support:
    keep_last: 3 turns
    summarize_beyond: auto
    window: auto
    summary:
      model: gpt-4o-mini
      max_tokens: 800
      instructions: Always state the ticket's status.
      carry: ['\bA-\d{4,}']
    tool_results:
      - tools: [search_*]
        keep: [name, status]
      - tools: [get_order]
        drop: [description, items.*.image_url]
      - compact: true
    select:
      recall: 800 tokens

teams:
  # Chosen by name: base_url is http://HOST:8080/t/support/v1, or the header is X-Trimline-Team: support.
  support:
    policy: support
    by_model: {"house-*": chat}

  platform:
    policy:
      extends: agent
      keep_last: [10 steps, 6000 tokens]
    record: {path: recordings/platform.jsonl, max_size: 200 MB}

  # Chosen by its key. Trimline holds the provider's key, and the team never sees it.
  payments:
    keys: ["${PAYMENTS_KEY}"]
    policy: rag
    upstream:
      url: https://api.openai.com/v1
      api_key: ${OPENAI_API_KEY}
