"""What observes requests: `metrics`, the `log` and `recording`. None of them may delay or fail a request."""
