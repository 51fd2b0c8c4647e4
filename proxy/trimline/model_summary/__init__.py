"""Summaries that a model writes, which a policy asks for with `summary.model`.

A `Job` (`job.py`) says what one cut needs summarized. The `Writer` (`writer.py`) looks for that summary in the store
under its key (`key.py`). If there is none, it has the model write one (`model.py`), and stores it for all replicas.
"""
