"""Run the named benchmarks, or all: each module of `benchmarks.timings` defines `measure_metrics()`."""

import importlib
import pkgutil

import click

from benchmarks import timings

NAMES = [module.name for module in pkgutil.iter_modules(timings.__path__)]


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
def main(names: tuple[str, ...]) -> None:
    for name in names or NAMES:
        click.echo(f"\n## {name}\n\n| figure | measured | goal |\n|---|---|---|")
        for metric in importlib.import_module(f"{timings.__name__}.{name}").measure_metrics():
            value = f"{metric.value:,.0f}" if metric.value >= 100 else f"{metric.value:.3g}"
            click.echo(f"| {metric.name} | {value} {metric.unit} | {metric.goal_status} |")


main()
