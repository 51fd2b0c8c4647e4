# yaml-language-server: $schema=trimline.schema.json
#
# Several teams in front of one LLM gateway, such as LiteLLM.
# Set the environment variables ADMIN_KEY, PAYMENTS_KEY and OPENAI_API_KEY before you use this file.

# Each caller's own gateway key is forwarded, so the gateway still keeps budgets and logs for each caller.
upstream:
  url: ${GATEWAY_URL:-http://localhost:4000/v1}
  timeouts: {connect: 5s, read: 10m}

# Replicas share model summaries through this store, so that they all forward the same text.
store: ${REDIS_URL:-redis://localhost:6379/0}
admin_key: ${ADMIN_KEY}

# The gateway's own model names, which the built-in price table does not know. Prices are dollars per million tokens.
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
  # Callers choose this team by name. They use the base URL http://HOST:8080/t/support/v1,
  # or send the header X-Trimline-Team: support.
  support:
    policy: support
    by_model: {"house-*": chat}

  platform:
    policy:
      extends: agent
      keep_last: [10 steps, 6000 tokens]
    record: {keep: 7d, max_size: 200 MB}

  # Callers choose this team by sending its key. Trimline holds the provider's key, so the team never sees it.
  payments:
    keys: ["${PAYMENTS_KEY}"]
    policy: rag
    upstream:
      url: https://api.openai.com/v1
      api_key: ${OPENAI_API_KEY}
