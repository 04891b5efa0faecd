"""Each module here is a suite: `python -m bench NAME` runs the click command `main` of NAME.py."""
