"""Each rule's exact expected cost against the best possible policy's, on generated models with onset."""

import click
import numpy as np

from tests.support import generated
from tests.support.induction import LOG_ODDS, ExactInduction, build_onset

RULES = ("lookahead", "exhaustive", "greedy")
SCHEDULES = [(4, [0, 1, 2]), (3, [0, 0.5, 1, 2]), (2, [0, 0.5, 1, 1.5, 2, 2.5]), (6, [0, 1])]
PRIORS = np.searchsorted(LOG_ODDS, [-1.4, -0.7, 0.0, 0.4])


def compute_costs(seed):
    """Averaged over four priors: the optimum, each rule, and what `lookahead` predicted for itself."""
    rng = np.random.default_rng(seed)
    marker_count, times = SCHEDULES[seed % len(SCHEDULES)]
    model, decision_costs = (
        generated.generate_discriminant(rng, marker_count),
        generated.generate_decision_costs(rng, marker_count),
    )
    onset = build_onset(rng.choice([1, 2, 3]))
    exact = ExactInduction(model, generated.build_visit_grid(times, marker_count), decision_costs, onset)
    costs = [exact.compute_optimum(), *map(exact.compute_rule_cost, RULES)]
    return [
        *(cost[PRIORS].mean() for cost in costs),
        np.mean(list(map(exact.predict_cost, LOG_ODDS[PRIORS]))),
    ]


@click.command(help=__doc__)
@click.option("--models", default=40, show_default=True)
@click.option("--first-seed", default=2000, show_default=True)
def main(models, first_seed):
    table = np.array([compute_costs(seed) for seed in range(first_seed, first_seed + models)])
    optimum, lookahead, exhaustive, greedy, predicted = table.T
    click.echo("| | mean | min | max |\n|---|---|---|---|")
    for name, ratio in {
        "`lookahead` over the optimum": lookahead / optimum,
        "`exhaustive` over the optimum": exhaustive / optimum,
        "`greedy` over the optimum": greedy / optimum,
        "`lookahead`'s predicted cost over the optimum": predicted / optimum,
    }.items():
        click.echo(f"| {name} | {ratio.mean() - 1:+.2%} | {ratio.min() - 1:+.2%} | {ratio.max() - 1:+.2%} |")


if __name__ == "__main__":
    main()
