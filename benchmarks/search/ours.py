"""capsweep's search on a problem, with any number of jobs in flight."""

from benchmarks.search.problems import Config, Problem
from capsweep.search import Job, Search


def pick(problem: Problem, seed: int, budget: float, in_flight: int = 1) -> Config:
    """Every epoch takes equally long, and the job that ends first is told first."""
    search = Search(problem.space, problem.epochs, budget, seed, finalist_seeds=problem.seeds - 1)
    out: list[tuple[int, Job]] = []  # with the time at which it ends
    now = 0
    while True:
        job = search.ask() if len(out) < in_flight else None
        if job is not None:
            out.append((now + job.stop - job.start, job))
        elif out:
            out.sort(key=lambda entry: entry[0])
            now, job = out.pop(0)
            search.tell(job, problem.curve(job.config, job.seed)[job.start : job.stop])
        else:
            assert search.best is not None and search.spent <= budget
            return search.best
