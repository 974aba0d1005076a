"""Learns each stage of a classifier from labelled pictures."""
