"""The demo clip: an excerpt of PETS 2009 (University of Reading), from OpenCV's sample vtest.avi."""

from pathlib import Path

CLIP = Path(__file__).with_name("pets2009.mp4")
