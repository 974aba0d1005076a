"""Breaks a blocked read from another thread, at no cost to the reads that go well.

FFmpeg's socket time-outs miss a camera that sends RTCP or audio but no video. PyAV's own read
time-out catches it, but its callback takes the GIL several times for every RTP packet, which
starves cameras beside busy Python code. That callback returns at once, without the GIL, while its
time-out is negative (`interrupt_cb` in av/container/core.py). So a container is opened with no read
time-out, and is interrupted by setting the time-out to zero. PyAV has no method for that, hence ctypes.
"""

import ctypes
import time

from av.container import InputContainer

NO_TIMEOUT = -1.0


def interrupt(container: InputContainer) -> bool:
    """Make the current read fail, and later ones. The container must have had an open time-out."""
    words = (ctypes.c_double * (type(container).__basicsize__ // 8)).from_address(id(container))
    for at in range(1, len(words)):
        # The pair (start time, time-out). No pointer or count beside it reads as such a time.
        if words[at] == NO_TIMEOUT and 1e-3 < words[at - 1] <= time.monotonic():
            words[at] = 0.0
            return True
    return False
