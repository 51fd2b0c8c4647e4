"""The steps of a rewrite. Each is a pure function that does no I/O and knows no API format.

`engine.pipeline` lists the steps in three phases. A preprocessing step runs once for each message, as it arrives. A
deciding step runs at each point where a request was made, and may move the cut. A rendering step fills in the `view`,
which holds the messages that the request in hand forwards.

    speaker/       tells what a person typed from what a tool or the client put in the same message
    tool_results/  applies the policy's rules for tool results, clears old ones, and shortens them to fit the window
    documents/     keeps the passages of long documents that match the question
    cut/           decides when the cut and the clearing boundary move, and which messages stay behind it
    summary/       writes the summary of what the cut removes
    recall/        brings back old text that matches the latest question
    preserved      finds the text that no tool can give again, which clearing spares and a summary quotes
    client_text    keeps a client's standing instructions in view behind the cut
    repairs        fixes what a cut would otherwise make invalid or expensive
    dates, repeats note when a message was sent, and whether a call repeats an earlier one

The steps share `notices`, `questions`, `sentences` and `replies`.
"""
