"""Write houses.csv: 1,500 synthetic house sales, with the faults of a real export.

The log of the price depends on the log of the area, the age (curved), the log of the plot, the district, the
condition and the garage. The rooms follow the area, and have no effect of their own; nor have the heating and the
agent. The faults are:

- four districts with only a few sales, and one district that is sometimes typed in capitals;
- a garage that is blank where there is none, a heating that is often not recorded, and some plots of "n/a";
- one price with an extra zero, and one area in square feet among square metres.
"""

import csv
from pathlib import Path

import numpy as np

N = 1500
rng = np.random.default_rng(1987)

# Each level's share of the sales, and its effect on the log of the price.
COMMON_DISTRICTS = {
    "Docks": (0.12, -0.22),
    "Hillside": (0.13, 0.18),
    "Meadows": (0.30, 0.0),
    "Old Town": (0.17, 0.27),
    "Riverside": (0.13, 0.09),
    "Station": (0.15, -0.10),
}
CONDITIONS = {"Excellent": (0.15, 0.10), "Fair": (0.25, -0.08), "Good": (0.52, 0.0), "Poor": (0.08, -0.24)}
GARAGES = {"": (0.35, -0.07), "Attached": (0.45, 0.0), "Detached": (0.20, -0.02)}
RARE_DISTRICTS = ["Airfield"] * 1 + ["Lakeside"] * 6 + ["Orchard"] * 8 + ["Quarry"] * 3


def draw(levels):
    """A level for each sale, and its effect."""
    shares, effects = np.array(list(levels.values())).T
    picks = rng.choice(len(levels), N, p=shares)
    return np.array(list(levels), dtype=object)[picks], effects[picks]


district, district_effect = draw(COMMON_DISTRICTS)
condition, condition_effect = draw(CONDITIONS)
garage, garage_effect = draw(GARAGES)
rare = rng.choice(N, len(RARE_DISTRICTS), replace=False)
district[rare] = RARE_DISTRICTS
district_effect[rare] = -0.05

area = np.round(rng.lognormal(np.log(115), 0.33, N)).astype(int)
rooms = np.maximum(np.round(area / 24 + rng.normal(0, 0.5, N)), 1).astype(int)
plot = np.round(rng.lognormal(np.log(400), 0.5, N), -1).astype(int)
age = rng.integers(0, 111, N)

log_price = 12.45 + 0.72 * np.log(area / 115) + 0.09 * np.log(plot / 400) + 0.00005 * (age - 65) ** 2
log_price += district_effect + condition_effect + garage_effect + rng.normal(0, 0.11, N)
price = np.round(np.exp(log_price), -2).astype(int)

price[311] *= 10
area[842] = round(area[842] * 10.764)
district[(district == "Old Town") & (rng.random(N) < 0.04)] = "OLD TOWN"

columns = {
    "sale": [f"H{number:04}" for number in range(1, N + 1)],
    "year": np.sort(rng.integers(2021, 2026, N)),
    "price": [f"${value:,}" for value in price],
    "area": area,
    "rooms": rooms,
    "plot": np.where(rng.random(N) < 0.02, "n/a", plot.astype(str)),
    "age": age,
    "district": district,
    "condition": condition,
    "garage": garage,
    "heating": rng.choice(["", "Electric", "Gas", "Oil"], N, p=[0.3, 0.15, 0.45, 0.1]),
    "agent": rng.choice(["A", "B", "C", "D"], N),
}

with Path(__file__).with_name("houses.csv").open("w", newline="") as file:
    csv.writer(file, lineterminator="\n").writerows([columns, *zip(*columns.values(), strict=True)])
