"""How well the methods find planted regions, and how steady the regions are. Prints the tables of docs/regions.md.

The defaults were chosen on seeds 0 to 15, so these seeds are others.
"""

import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from dammodels.regions import isodata, methods, tsda
from dammodels.regions.comparison import compare
from dammodels.regions.features import Features, encode, features
from dammodels.regions.measures import agreement
from dammodels.regions.mixture import whitened
from dammodels.regions.npa import npa
from dammodels.regions.partition import extend, partition
from dammodels.regions.series import prepare
from damstream.clock import DAY
from damstream.engine.history import history_of
from damstream.refresh.regroup import survey_of
from damstream.simulate import END, simulate

SEEDS = range(101, 106)
JINPING = Path(__file__).parents[1] / "tests/regions/jinping-table1.csv"


def show(title, columns, rows):
    """A row is a list of runs, each with a figure for every column. Prints their mean and range."""
    print(f"\n| {title} | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for name, runs in rows.items():
        cells = []
        for figures in np.array(runs, float).T:
            digits = 3 if figures.max() <= 1 else 0 if figures.mean() > 20 else 1
            span = f" ({figures.min():.{digits}f} to {figures.max():.{digits}f})" if np.ptp(figures) else ""
            cells.append(f"{figures.mean():.{digits}f}{span}")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def survey_until(dam, end):
    history = history_of(dam.site, dam.readings.take(dam.readings.time < end))
    return survey_of(dam.site, history, indicators=True)


def exchanged(survey, dam, label, days, rng):
    """Let 2% of points trade their latest behaviour with a like instrument of another region, anywhere in the dam."""
    source, quantity = np.arange(len(label)), np.array(survey.quantity)
    for point in rng.choice(len(label), len(label) // 100, replace=False):
        free = source == np.arange(len(label))
        others = free & (quantity == quantity[point]) & (dam.regions != dam.regions[point]) & (label != label[point])
        if free[point]:
            other = rng.choice(np.flatnonzero(others))
            source[[point, other]] = other, point
    readings, mean = survey.readings.copy(), np.nanmean(survey.readings, axis=1, keepdims=True)
    readings[:, -days:] = (mean + dam.spread[:, None] * ((readings - mean) / dam.spread[:, None])[source])[:, -days:]
    return survey._replace(readings=readings), source


def planted():
    quality, steadiness, seconds = defaultdict(list), defaultdict(list), defaultdict(list)
    for seed in SEEDS:
        dam, rng = simulate(964, 395 / 365, seed), np.random.default_rng(seed)
        year, later = survey_until(dam, END - 30 * DAY), survey_until(dam, END)
        began = time.process_time()
        first = partition(year)
        between = time.process_time()
        second = partition(later, previous=first)
        seconds["964 points"].append((between - began, time.process_time() - between))

        comparison = compare(year, rivals_count=dam.regions.max() + 1, weights=first.weights)
        truth = dam.regions[comparison.compared]
        for method, label in comparison.labels.items():
            quality[method].append((agreement(truth, label).ari, len(set(label)), *comparison.compactness[method]))

        steadiness["Stay in their region after one more month"].append([np.mean(first.label == second.label)])
        for days in (384, 180):
            changed, source = exchanged(later, dam, first.label, days, rng)
            moved = source != np.arange(len(source))
            label = partition(changed, previous=first).label
            steadiness[f"Have moved, {days} days after their change"].append(
                [np.mean((label == first.label[source])[moved])]
            )

        young = rng.random(964) < 0.1
        readings = later.readings.copy()
        readings[young, :-90] = np.nan
        without = second._replace(label=np.where(young, -1, second.label), core=second.core & ~young)
        label = extend(later._replace(readings=readings), without).label
        steadiness["Get the same region from 90 days of readings as from a year"].append(
            [np.mean((label == second.label)[young])]
        )
    show("Method", ("ARI", "Regions", "Silhouette", "Calinski-Harabasz"), quality)
    show("Points that", ("Share",), steadiness)
    show("CPU seconds", ("First partition", "Refresh"), seconds)


def parts():
    """Which of NPA's stages its result is owed to."""
    rows = defaultdict(list)
    for seed in SEEDS:
        dam = simulate(964, 395 / 365, seed)
        survey = survey_until(dam, END - 30 * DAY)
        latent = features(encode(prepare(survey.readings))[0], survey.position, survey.quantity, survey.importance)
        for name, label in stages(latent, None, dam.regions.max() + 1).items():
            rows[name].append([agreement(dam.regions, label).ari])
    show("Stage", ("ARI",), rows)


def stages(latent, count, kmeans_count):
    start = methods.kmeans(latent.joined, kmeans_count)
    as_printed = npa(whitened(latent.joined, start), np.eye(kmeans_count)[start])
    return {
        "K-Means": start,
        "NPA from K-Means": as_printed.argmax(axis=1),
        "The mixture alone": methods.first_partition(latent, count, None)[1],
        "NPA from the mixture": methods.by_npa(latent, count, None, None, 0).argmax(axis=1),
    }


def sizes():
    rows = defaultdict(list)
    for points in (6, 30, 100):
        for seed in SEEDS:
            dam = simulate(points, 1, seed)
            label = partition(survey_until(dam, END)).label
            rows[f"{points} in {dam.regions.max() + 1}"].append((agreement(dam.regions, label).ari, len(set(label))))
    show("Points in regions", ("ARI", "Regions found"), rows)


def digits():
    images, truth = load_digits(return_X_y=True)
    # Doubled to 16 × 16, since three poolings would leave one pixel of 8 × 8.
    values = np.kron(images.reshape(-1, 8, 8), np.ones((2, 2))).reshape(len(images), -1)
    values = (values - values.mean(axis=0)) / values.std()
    rows, nothing = defaultdict(list), np.zeros((len(images), 1))
    for seed in SEEDS:
        start = tsda.untrained((16, 16), seed)
        code = tsda.train(start, values, np.ones(values.shape, bool), steps=1500, seed=seed).encode(values)
        labels = {"GMM": methods.gmm(code, 10).argmax(axis=1), **stages(Features(code, nothing, nothing), 10, 10)}
        for name, label in labels.items():
            rows[name].append(agreement(truth, label))
    show("On the autoencoder's code", ("Accuracy", "NMI", "ARI"), rows)


def jinping():
    table = np.loadtxt(JINPING, delimiter=",", skiprows=1, usecols=(1, 2, 3, 4))
    values, published = isodata.unit_range(table[:, :3]), table[:, 3].astype(int)
    print("\n| σ_max | Median ARI | Range | Exact matches | Median classes |\n|---|---|---|---|---|")
    for rules in (isodata.PAPER, isodata.Rules(greatest_spread=3)):
        labels = [isodata.isodata_gmm(values, rules=rules, seed=seed).argmax(axis=1) for seed in range(100)]
        ari = np.array([agreement(published, label).ari for label in labels])
        classes = np.median([len(set(label)) for label in labels])
        span = f"{ari.min():.2f} to {ari.max():.2f}"
        print(f"| {rules.greatest_spread} | {np.median(ari):.2f} | {span} | {np.sum(ari == 1)} of 100 | {classes:g} |")


if __name__ == "__main__":
    tables = {table.__name__: table for table in (planted, parts, sizes, digits, jinping)}
    for name in sys.argv[1:] or tables:
        tables[name]()
