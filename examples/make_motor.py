"""Write motor.csv: 2,000 synthetic motor policies, each with its claim cost per year insured.

The log of the cost depends on the driver's age (curved), the power, the no-claims years, the region
and the cover. engine_cc is nearly a multiple of power, and has no effect of its own; nor have doors,
colour, fuel and the vehicle's age. The noise has variance proportional to 1 / exposure.
"""

import csv
from pathlib import Path

import numpy as np

N = 2000
rng = np.random.default_rng(2027)

age = rng.integers(18, 81, N)
power = np.round(rng.lognormal(np.log(85), 0.3, N)).astype(int)
no_claims = np.minimum(rng.poisson(0.15 * (age - 17)), 9)
mileage = np.round(rng.gamma(6, 2000, N), -2).astype(int)
regions = {"Capital": 0.30, "Coast": 0.05, "Hills": -0.15, "Plains": -0.10, "Suburbs": 0.12}
covers = {"Comprehensive": 0.0, "Fire and theft": -0.20, "Third party": -0.35}
region = rng.choice(list(regions), N, p=[0.25, 0.2, 0.1, 0.15, 0.3])
cover = rng.choice(list(covers), N, p=[0.55, 0.2, 0.25])
exposure = np.where(rng.random(N) < 0.6, 1.0, np.round(rng.uniform(0.1, 1, N), 2))

log_cost = 5.6 - 0.006 * (age - 50) + 0.0004 * (age - 50) ** 2 + 0.006 * power - 0.04 * no_claims
log_cost += 1.2e-5 * mileage + np.vectorize(regions.get)(region) + np.vectorize(covers.get)(cover)
log_cost += rng.normal(0, 0.25 / np.sqrt(exposure))


def with_gaps(values, share):
    return ["" if rng.random() < share else value for value in values]


columns = {
    "claim_cost": np.round(np.exp(log_cost), 2),
    "exposure": exposure,
    "driver_age": age,
    "no_claims_years": no_claims,
    "power": power,
    "engine_cc": np.round(power * 18.5 + rng.normal(0, 25, N), -1).astype(int),
    "mileage": with_gaps(mileage, 0.01),
    "region": with_gaps(region, 0.003),
    "cover": cover,
    "vehicle_age": rng.integers(0, 16, N),
    "doors": rng.choice([3, 4, 5], N),
    "fuel": rng.choice(["Diesel", "Hybrid", "Petrol"], N),
    "colour": rng.choice(["Black", "Blue", "Red", "Silver", "White"], N),
}

with Path(__file__).with_name("motor.csv").open("w", newline="") as file:
    csv.writer(file, lineterminator="\n").writerows([columns, *zip(*columns.values(), strict=True)])
