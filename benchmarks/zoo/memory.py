"""How much memory a process holds (Linux)."""

import os
from pathlib import Path


def _status_mib(pid: int, field: str) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def resident_mib(pid: int | None = None) -> float:
    """What a process holds now; by default, this one."""
    return _status_mib(pid or os.getpid(), "VmRSS")


def peak_resident_mib() -> float:
    """The most that this process has held."""
    return _status_mib(os.getpid(), "VmHWM")
