"""Cameras and video files, read with PyAV."""
