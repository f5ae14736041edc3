"""The loops that users start: each one runs the lower layers in its own order."""
