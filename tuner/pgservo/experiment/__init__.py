"""Measurement: replaying statements, searching for candidates and proving them."""
