upstream: echo                       # replies with what a model would get. Put your gateway's URL here
teams:
  bookings:                          # its base URL is http://127.0.0.1:8080/t/bookings/v1
    policy:
      pin_system: true               # never cut the system prompt
      summarize_beyond: 8 messages   # past 8 messages besides that prompt, summarize the old ones
      keep_last: 4 messages          # ... but keep at least the last 4 as they are
      tool_results:
        - keep: []                   # strip every field of a JSON result except numbers
      window: auto                   # cut sooner if the model's context window is full
