// For a page with no real figures: where to point an app, and a command that works on the upstream in use.
const JSON_TYPE = "-H 'Content-Type: application/json'";
const HELLO = '"messages": [{"role": "user", "content": "Say hello."}]';
const FIRST_MODEL = `python3 -c 'import json, sys; print(json.load(sys.stdin)["data"][0]["id"])' 2>/dev/null`;

const COMMANDS = {
  echo: (base, key) => `python3 -c 'import json
day = [{"role": "user", "content": "And the next day?"}, {"role": "assistant", "content": "The beach. " * 40}]
print(json.dumps({"model": "gpt-4o", "messages": day * 400 + day[:1]}))' |
curl -sS -o /dev/null ${key ? `-H "Authorization: Bearer $${key}" ` : ""}${JSON_TYPE} -d @- '${base}/chat/completions'`,
  openai: (base, key) => `curl -sS '${base}/chat/completions' -H "Authorization: Bearer $${key}" \\
  ${JSON_TYPE} -d '{"model": "gpt-4o-mini", ${HELLO}}'`,
  anthropic: (base, key) => `curl -sS '${base}/messages' -H "x-api-key: $${key}" -H 'anthropic-version: 2023-06-01' \\
  ${JSON_TYPE} -d '{"model": "claude-haiku-4-5", "max_tokens": 20, ${HELLO}}'`,
  other: (base, key) => `MODEL=\${MODEL:-$(curl -sS '${base}/models' -H "Authorization: Bearer $${key}" |
  ${FIRST_MODEL} || echo gpt-4o-mini)}
curl -sS '${base}/chat/completions' -H "Authorization: Bearer $${key}" \\
  ${JSON_TYPE} -d '{"model": "'"$MODEL"'", ${HELLO}}'`,
};
const KEYS = { echo: "", openai: "OPENAI_API_KEY", anthropic: "ANTHROPIC_API_KEY", other: "OPENAI_API_KEY" };
const ABOUT_COMMANDS = {
  echo: "This sends a long conversation to the built-in echo upstream, which calls no model. To reach your provider, start Trimline with --upstream URL, or set upstream in the configuration.",
  openai: "This sends one short request to OpenAI.",
  anthropic: "This sends one short request to Anthropic.",
  other: "This sends one short request to your upstream, for the first model that it lists, or for $MODEL.",
};

function firstRequest({ setup, made_up: isMock }) {
  const base = new URL(`../${setup.path}`, location).href;
  const key = setup.needs_team_key ? "TEAM_KEY" : KEYS[setup.upstream];
  const holding = setup.needs_team_key ? `a key of the team ${setup.team}` : "your key";
  return card(`No ${isMock ? "real" : "answered"} requests in this period`,
    el("p", "", "Set your app's base URL to ", el("code", "", base), ". For Anthropic's clients, leave out /v1."),
    el("p", "", ABOUT_COMMANDS[setup.upstream], key && ` First put ${holding} into the variable ${key}.`, " The request's figures appear here in a few seconds."),
    el("pre", "", COMMANDS[setup.upstream](base, key)),
    setup.upstream !== "echo" && el("p", "quiet", "To forward to another provider, start Trimline with --upstream URL, or set upstream in the configuration."));
}
