"""Running fits in lockstep, so that their minimisations share one batch.

A job is a generator. It yields the problems that must be minimised before it can continue, and
returns its result. A job that never yields, such as the fit of an SVR, runs to its end at once.
"""

from collections.abc import Generator, Iterable

from .problems import Problem, minimise_problems

type Job[T] = Generator[list[Problem], None, T]


def gather_jobs[T](jobs: Iterable[Job[T]]) -> Job[list[T]]:
    """Combine independent jobs into one, which returns their results in order."""
    running = dict(enumerate(jobs))
    results = {}
    while running:
        problems = []
        for index, job in list(running.items()):
            try:
                problems += next(job)
            except StopIteration as stop:
                results[index] = stop.value
                del running[index]
        if problems:
            yield problems
    return [results[index] for index in sorted(results)]


def run_job[T](job: Job[T]) -> T:
    """Run a job to its end, and return its result."""
    while True:
        try:
            problems = next(job)
        except StopIteration as stop:
            return stop.value
        minimise_problems(problems)
