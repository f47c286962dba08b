"""Runs `shortlist` with its wall clock offset by the seconds in a file, to simulate days."""

import sys
import time

import numpy as np

from shortlist.cli import main

if __name__ == "__main__":
    offset, real_time = np.memmap(sys.argv.pop(1), np.float64, "r"), time.time
    time.time = lambda: real_time() + float(offset[0])
    main()
