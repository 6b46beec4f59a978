"""Shared benchmark helpers: argument parsing, timing and tables."""

import argparse
import platform
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from pathlib import Path
from statistics import median

import torch

CCNF = [sys.executable, "-c", "import sys, ccnf_torch.cli as c; sys.exit(c.main())"]
TRAIN = [sys.executable, Path(__file__).parents[1] / "train.py"]


def parse_options(description: str | None, **paths: str) -> argparse.Namespace:
    """Parse --device, --threads and a positional argument for each of `paths`."""
    parser = argparse.ArgumentParser(description=description)
    for name, help_text in paths.items():
        parser.add_argument(name, type=Path, help=help_text)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parsed = parser.parse_args()
    torch.set_num_threads(parsed.threads)
    torch.manual_seed(0)
    machine = platform.machine(), torch.backends.cpu.get_cpu_capability()
    print(f"torch {torch.__version__}, {machine}, {parsed.device}, {parsed.threads} thread(s)")
    return parsed


def measure_seconds(
    call: Callable[[], object],
    min_seconds: float = 1.0,
    clock=time.perf_counter,
    warm_up: bool = True,
) -> float:
    """Return the median time of `call` over at least `min_seconds`, after an optional warm-up."""
    if warm_up:
        call()
    times: list[float] = []
    while sum(times) < min_seconds:
        start = clock()
        call()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(clock() - start)
    return median(times)


def measure_command(arguments: Sequence[object], repeat_count: int = 1) -> list[float]:
    """Return a command's minimum seconds over `repeat_count` runs, and that run's peak MB."""
    # A small wrapper process starts it, since a child's peak memory includes its parent's.
    timer = (
        "import resource, subprocess as s, sys, time; start = time.perf_counter();"
        "s.run(sys.argv[1:], check=True, stdout=s.DEVNULL, stderr=s.DEVNULL);"
        "print(time.perf_counter() - start, resource.getrusage(-1).ru_maxrss / 1024)"
    )
    timer_command = [sys.executable, "-c", timer, *map(str, arguments)]
    return min(
        list(map(float, subprocess.check_output(timer_command).split()))
        for _ in range(repeat_count)
    )


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, with fewer decimals for larger numbers."""
    print()
    for row in chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(map(_format_cell, row)) + " |", flush=True)


def _format_cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    if value >= 100:
        return f"{value:,.0f}"
    return f"{value:.1f}" if value >= 10 else f"{value:.2f}"
