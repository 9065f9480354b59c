"""Arguments, bad values, and how a call ended."""
