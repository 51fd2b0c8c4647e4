"""Model-written summaries: the call (`model`), who makes it and when (`writer`), and where they are kept (`store`)."""
