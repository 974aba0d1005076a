"""Moves frames from cameras through their stages, on worker threads."""
