"""Runs `shortlist` with an event loop that reads its time from a file, to test timeouts."""

import asyncio
import sys

import numpy as np

from shortlist.cli import main

if __name__ == "__main__":
    clock = np.memmap(sys.argv.pop(1), np.float64, "r")
    sys.modules["uvloop"] = None  # its clock cannot be replaced
    asyncio.BaseEventLoop.time = lambda _: float(clock[0])
    main()
