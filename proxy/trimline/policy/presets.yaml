policies:
  # No policy given: nothing happens to a conversation of ordinary length.
  default:
    keep_last: 8000 tokens
    summarize_beyond: 32000 tokens
    summary:
      max_tokens: 2000
    select:
      recall: 1500 tokens

  # Long conversations.
  chat:
    keep_last: 2 turns
    summarize_beyond: 700 tokens
    summary:
      max_tokens: 400
    select:
      recall: 2170 tokens

  # Tool loops.
  agent:
    keep_last: 3000 tokens
    summarize_beyond: 12000 tokens
    summary:
      max_tokens: 2400
    tool_results:
      # File and shell tools stay as they are: a later edit must match their text exactly.
      - tools: [file*, "*_file*", "*-file*", "*readfile*", "*getfile*", "*filesystem*", "fs_*",
                read*, "*_read", "*_read_*", view*, "*_view", open*, cat, head, tail, "*grep*", "*edit", "edit*",
                "*editor*", "*patch", "*diff", "*str_replace*", "*notebook*", "*bash*", sh, zsh, "*shell*",
                "*terminal*", "*command*", "*cmd*", "*exec*", run, "run_code", "*python*", "*interpreter*"]
        compact: false
      - compact: true

  # Pasted documents.
  rag:
    select:
      keep_documents: 16%
      recall: 1500 tokens
