"""The replay for a reader: the `answer` for each team and the `details` behind it, which the `page` shows too."""
