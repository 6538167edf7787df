"""`python -m steersman.badger` is Badger's own command, with `bayes` among its algorithms.

Badger loads no plug-in for a generator, but lists those of Xopt's registry.
"""

import sys

from steersman.errors import UsageError, import_extra


def register() -> None:
    generators = import_extra("xopt.generators", "badger").generators
    from steersman.search.for_xopt import BayesGenerator

    generators[BayesGenerator.name] = BayesGenerator


if __name__ == "__mp_main__":  # the process that runs a routine, where that is spawned and not forked
    register()
elif __name__ == "__main__":
    try:
        command = import_extra("badger.__main__", "badger")  # first, since it limits the threads of PyTorch
        register()
    except UsageError as error:
        sys.exit(str(error))
    command.main()
