"""`steersman.search.Bayes`, with no option but the problem's largest step."""

from steersman.search import Bayes


def generator_for(problem, seed, **options):
    start = dict(zip(problem.knobs, problem.start, strict=True))
    return Bayes(problem.vocs, start, seed=seed, max_step=problem.max_step, **options)


def bayes(bench, seed, **options):
    search = generator_for(bench.problem, seed, **options)
    while True:
        search.ingest([bench.shoot(point) for point in search.suggest(1)])
        bench.would_leave("best()", search.best())
