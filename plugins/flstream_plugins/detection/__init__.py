"""Sliding-window detection: channel features and boosted cascades."""
