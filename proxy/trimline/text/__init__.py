"""Functions on plain text, which know nothing of messages.

    tokens, vocabularies          count tokens, and load tiktoken's files without the network
    exact_json, structured        read and write JSON without changing it, and find the data in a tool's result
    spans, shapes                 divide text into lines and sentences, and recognise code, logs and tables
    terminal, failures            read a command's output as it is displayed, and recognise that it failed
    cues, values, reasoning       find a user's conditions, numbers and dates, and a model's inline reasoning
    asking, paragraphs, documents tell the documents in a prompt from the question around them
    search, language, notable     rank passages by BM25, detect their language, and pick the lines that matter
    decoding, display, threads    read a text file, format figures for reports, and share the interpreter lock

A span is a start and an end within one text. A part is one of the texts of a message.

Everything here runs in time linear in its input. A call into C holds the interpreter lock and so stalls every
open stream, which is why long text is processed in bounded slices.
"""
