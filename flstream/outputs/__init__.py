"""Carries messages to subscribers."""
