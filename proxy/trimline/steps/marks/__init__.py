"""Cache marks. They change no text, so they alone may depend on what a worker has lately `seen`.

`keep` saves the client's last mark from a cut. `likely` says which prefixes of a `prompt` will be read again, `growth`
whether the next view will extend this one, and `choose` gives those and the summary the marks that are left.
"""
