"""Samples a second of tokens, in shuffled batches of 32, from the page cache."""

import time
from contextlib import ExitStack
from statistics import median

from harness import in_turns, load, table


def epochs(library, folder, how, workers):
    """The rate of one epoch after another. An untimed one comes before each."""
    package = load(library)
    dataset = package.StreamingDataset(local=folder, batch_size=32, shuffle=True)
    loader = package.StreamingDataLoader(dataset, batch_size=32, num_workers=workers)

    def epoch():
        start = time.perf_counter()
        batches = dataset.batches() if how == "batches" else loader
        return sum(len(batch["tokens"]) for batch in batches) / (time.perf_counter() - start)

    while True:
        epoch()
        yield epoch()


def run(setup):
    import workloads

    def bare_loop():
        rust = setup.rust_rates(folder)
        return max(rust["bare"], rust["bare_batches"])

    def entrant(library, *args):
        return running.enter_context(setup.entrant(library, epochs, folder, *args))

    folder = workloads.forget_pages(workloads.dataset(setup.data, "tokens"))
    with ExitStack() as running:
        entrants = {
            "a bare Rust loop, on one core": bare_loop,
            "`batches()`": entrant("ours", "batches", 0),
            "our `StreamingDataLoader`": entrant("ours", "loader", 0),
            "neprr's, 0 workers": entrant("neprr", "loader", 0),
            "neprr's, 2 workers": entrant("neprr", "loader", 2),
        }
        rates = {name: median(it) for name, it in in_turns(entrants, 9).items()}
    bare = next(iter(rates.values()))
    rows = [[name, f"{it:,.0f}", f"{it / bare:.0%}"] for name, it in rates.items()]
    table(__doc__, ["", "samples a second", "of the bare loop"], rows)
