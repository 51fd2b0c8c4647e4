"""The web page at /trimline/, which shows the ledger. Its HTML, style and scripts are in `assets/`."""
