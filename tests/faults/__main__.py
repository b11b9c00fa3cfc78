"""The long campaign: `python -m tests.faults`, or `make test-faults`."""

import logging
import shutil
import tempfile
import time
from collections import Counter
from pathlib import Path

import click

from tests.faults.campaign import ROUNDS, Campaign, full_plan


@click.command()
@click.option("--rounds", type=click.IntRange(1, 3), default=ROUNDS, show_default=True, help="Of every fault.")
@click.option("--seed", default=1, show_default=True, help="Of the readings and of the faults' order.")
def main(rounds, seed):
    """Run faults against workers and `serve` under load, and check that nothing was lost."""
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)  # the sender's, which has much to say of a restart
    folder, plan, started = Path(tempfile.mkdtemp(prefix="damstream-faults-")), full_plan(rounds, seed), time.time()
    click.echo(f"{sum(map(len, plan.values()))} faults. The logs are in {folder}, and stay if the run fails.")
    outcomes = Campaign(folder, plan, seed, click.echo).run()

    click.echo(f"\nIn {(time.time() - started) / 60:.0f} minutes:")
    for lane, names in plan.items():
        click.echo(f"{lane}: " + "; ".join(f"{count} × {name}" for name, count in sorted(Counter(names).items())))
    for name, (sent, evidence, complaints) in zip(("Workers", "serve"), outcomes, strict=True):
        due = sum(len(sent.values[reading]) for reading in sent.to_forecast)
        models = len({(each["site"], each["model"]) for each in evidence.forecasts})
        click.echo(
            f"{name}: {due:,} values of points, {len(evidence.forecasts):,} forecasts by {models} models; "
            f"{len(evidence.archive):,} revisions, {len(sent.voided):,} voids; "
            f"{len(sent.bad):,} bad messages; {len(sent.breaches):,} breaches, {len(evidence.alarm_log):,} alarm "
            f"changes, {len(evidence.deliveries['webhook']):,} webhook calls; {len(complaints):,} complaints"
        )
        for complaint in complaints[:20]:
            click.echo(f"  {complaint}")
    if any(outcome.complaints for outcome in outcomes):
        raise SystemExit(1)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
