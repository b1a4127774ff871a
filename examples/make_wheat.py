"""Write wheat.csv: a synthetic field trial of three varieties at four rates of nitrogen, in four complete blocks.

The yield, in tonnes a hectare, rises with nitrogen and levels off. Variety C starts lowest and gains most, so the
varieties and the nitrogen interact. Two plots were lost, which leaves the design a little unbalanced.
"""

import csv
import itertools
from pathlib import Path

import numpy as np

rng = np.random.default_rng(1926)

BLOCKS = {"I": 0.35, "II": 0.0, "III": -0.3, "IV": 0.1}
VARIETIES = {"A": (5.0, 2.0), "B": (5.4, 2.0), "C": (4.5, 3.9)}  # the yield with no nitrogen, and the most it gains
RATES = [0, 60, 120, 180]  # kilograms a hectare
LOST = {7, 30}

treatments = list(itertools.product(VARIETIES, RATES))
rows = []
for block, block_effect in BLOCKS.items():
    for pick in rng.permutation(len(treatments)):
        variety, nitrogen = treatments[pick]
        start, gain = VARIETIES[variety]
        response = 1 - (1 - nitrogen / 170) ** 2
        crop = round(start + gain * response + block_effect + rng.normal(0, 0.28), 2)
        plot = len(rows) + 1
        rows.append([plot, block, variety, nitrogen, "" if plot in LOST else crop])

with Path(__file__).with_name("wheat.csv").open("w", newline="") as file:
    csv.writer(file, lineterminator="\n").writerows([["plot", "block", "variety", "nitrogen", "yield"], *rows])
