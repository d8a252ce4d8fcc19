"""Clocks and rows."""

import re
import statistics
import time
from pathlib import Path


def timed(action, *arguments):
    started = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - started


def table(title, *headings):
    print(f"\n### {title}\n\n| {' | '.join(headings)} |\n{'|---' * len(headings)}|", flush=True)


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def seconds(*timings):
    """The median, and the range of more than three."""
    spread = f" ({min(timings):.2f} to {max(timings):.2f})" * (len(timings) > 3)
    return f"{statistics.median(timings):.2f} s{spread}"


def peak_mb(pid):
    kilobytes = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]
    return f"{int(kilobytes) / 1024:,.0f} MB"
