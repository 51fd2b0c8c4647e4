policies:
  # Removes no text.
  lossless:
    window: off
    tool_results: &compact
      # File and shell tools stay as they are: a later edit must match their text exactly.
      - tools: [file*, "*_file*", "*-file*", "*readfile*", "*getfile*", "*filesystem*", "fs_*",
                read*, "*_read", "*_read_*", view*, "*_view", open*, cat, head, tail, "*grep*", "*edit", "edit*",
                "*editor*", "*patch", "*diff", "*str_replace*", "*notebook*", "*bash*", sh, zsh, "*shell*",
                "*terminal*", "*command*", "*cmd*", "*exec*", run, "run_code", "*python*", "*interpreter*"]
        compact: false
      - compact: true

  # No policy given: nothing happens to a conversation of ordinary length.
  default:
    keep_last: [10 steps, 16000 tokens]
    clear_beyond: auto
    summarize_beyond: auto above 80000 tokens
    window: auto
    summary:
      max_tokens: 32000
    select:
      recall: 800 tokens

  # Long conversations.
  chat:
    keep_last: 1500 tokens
    summarize_beyond: auto
    window: auto
    summary:
      max_tokens: 8000
    tool_results: *compact
    select:
      recall: 800 tokens

  # Tool loops.
  agent:
    keep_last: [6 steps, 3000 tokens, 1 turn up to 30000 tokens]
    clear_beyond: auto
    summarize_beyond: auto above 80000 tokens
    window: auto
    summary:
      max_tokens: 32000
    tool_results: *compact

  # Documents, pasted or found by a tool.
  rag:
    window: auto
    tool_results: *compact
    select:
      keep_documents: 16%
      documents_in: [user, tool]
      recall: 1500 tokens

  # No cache discount, or a small window: about 3,000 tokens a request.
  tight:
    keep_last: 2 turns
    summarize_beyond: 700 tokens
    window: auto
    summary:
      max_tokens: 400
    tool_results: *compact
    select:
      recall: 1900 tokens
