upstream: echo                       # replies with what a model would receive. Put your provider's URL here
teams:
  bookings:                          # this team's base URL is http://127.0.0.1:8080/t/bookings/v1
    policy:
      pin_system: true               # always keep the system prompt
      summarize_beyond: 8 messages   # with more than 8 messages after the system prompt, summarize the old ones
      keep_last: 4 messages          # never summarize the last 4 messages
      tool_results:
        - keep: []                   # in JSON tool results, remove every field except numbers
      window: auto                   # summarize sooner if the model's context window is full
