// Codes, in words.
const OUTCOMES = {
  rewritten: "Trimmed, repaired, or given cache breakpoints",
  unchanged: "Left as it was",
  shadow: "Measured in shadow mode, and sent untrimmed",
  off: "Sent as it came, because the mode is off",
  fallback: "Sent as it came, because the rewrite failed",
};
const REASONS = {
  unknown_shape: "The request had an unknown shape",
  unknown_encoding: "The request had an unknown compression",
  invalid_history: "A tool call had no result, or a result had no call",
  provider_state: "The provider holds part of the history",
  signed_thinking: "Signed thinking prevented a cut",
  drop_stale_thinking: "The provider was asked to drop stale thinking",
  retried_without_thinking: "Sent again without signed thinking",
  retried_without_beta: "Sent again without a beta feature that the upstream rejected",
  retried_without_ask_usage: "Sent again without asking for usage, which the upstream rejected",
  cache_marks_added: "Cache breakpoints were added",
  cache_lifetime_ignored: "The upstream ignored the longer cache lifetime",
  tools_sorted: "The tools were sorted",
  tools_dropped: "Tools were dropped",
  lines_moved: "Lines of the system prompt were moved to the end",
  lines_not_moved: "Lines stayed in the system prompt, because of signed thinking, a stored history or rejected breakpoints",
  retried_without_cache_marks: "Sent again without Trimline's cache breakpoints",
  marked_for_cache: "Documents stayed whole, because the app gave them a cache breakpoint",
  retried_with_original: "Rejected, and then sent again as it came",
  rewrite_refused: "The upstream rejected the rewrite, but accepted the original",
  left_whole: "Sent untrimmed, because an earlier rewrite was rejected",
  learnt_window: "Cut to fit a context window learnt from an upstream error",
  documents_dropped: "Attached documents no longer fitted the context window",
  pinned_results_dropped: "Pinned tool results no longer fitted the context window",
  request_over_window: "The request alone did not fit the context window",
  over_window: "Even the smallest view did not fit the context window",
  results_shortened: "Tool results were shortened to fit the context window",
  retried_for_length: "Rejected as too long, and sent again smaller",
  refused_for_length: "Rejected as too long",
  rule_not_applied: "A tool rule found none of its fields",
  layout_unclear: "A long message stayed whole: its layout was unclear",
  documents_unmatched: "Documents stayed whole: none matched the question",
  whole_document_over_window: "A document that was asked for whole did not fit the context window",
  conditions_left_out: "The summary had no room for a rule or limit that the user stated",
  store_unavailable: "The summary store was unavailable",
  whole_for_compaction: "Sent whole, so that the agent can compact its history",
  client_compaction: "Sent whole, because it is the agent's own compaction",
  deadline: "The rewrite ran out of time",
  summary: "The built-in summary was used in place of a model summary",
  check_failed: "The rewrite failed a validity check",
  error: "The rewrite hit a bug",
};
const MISSES = {
  changed_system_prompt: "The system prompt changed",
  changed_tools: "The tools changed",
  pause: "The cache expired in a pause",
  moved_cut: "Trimline moved the cut",
  no_breakpoints: "No cache breakpoint",
  not_written: "The request before had not been cached",
  other: "Another cause",
};
const FATES = { stays: "unchanged", changes: "changed", goes: "removed", added: "added" };
const RULES = {
  summarize_beyond: "Old messages were replaced by a summary.",
  drop_beyond: "Old messages were dropped.",
  keep_last: "Only the last messages were kept.",
  window: "Text was removed to fit the context window.",
  clear_beyond: "Old, large tool results were shortened.",
  tool_results: "This rule of the policy changed tool results. The rules are counted from 0.",
  summary: "The summary of the removed messages stands here.",
  "select.recall": "Removed text that matches the question was brought back.",
  "select.keep_documents": "Only the parts of documents that match the question were kept.",
  move_to_end: "Lines of the system prompt were sent after the last message.",
  sort_tools: "The tools were sorted.",
  drop_tools: "Tools were removed.",
  "mark of the cut": "A notice tells the model that messages were removed.",
};

const ruleInWords = rule => RULES[rule.replace(/\[.*/s, "")] ?? "This keeps the request valid and clear after trimming.";

// A code that has no words of its own may belong to a family, as summary_timeout does.
function inWords(name, words) {
  const [, family, detail] = name.match(/^(summary|[^:]*)[_:]?(.*)$/s);
  return words[name] ?? (words[family] ? `${words[family]} (${detail})` : name);
}
