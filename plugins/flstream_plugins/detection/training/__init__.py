"""Training of detectors from boxed pictures."""
