"""Changes to a server: journal the intent, act, read back, undo."""
