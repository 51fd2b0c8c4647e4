"""What operators see of requests: the log, Prometheus metrics, traces and recordings.

Each request leaves one `RequestRecord` (`record.py`), which holds no prompt text. The server passes the records here in
batches, after the answers have been sent. Nothing in this package may delay a request or make it fail.

A team's requests are recorded into a file (`recording.py`) or into the store (`archiver.py`, `archive.py`).
"""
