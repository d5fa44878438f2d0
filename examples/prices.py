"""Predict house prices, each with an interval and comparable sales. The sales are synthetic."""

import numpy as np
import polars as pl

import nearkin

N_SALES = 4000
N_TRAIN = 3000
N_DISTRICTS = 120

rng = np.random.default_rng(0)
district_indices = rng.integers(0, N_DISTRICTS, N_SALES)
elapsed_days = rng.integers(0, 1500, N_SALES)
areas = rng.lognormal(4.5, 0.35, N_SALES).round()
sales = pl.DataFrame(
    {
        "district": [f"D{index}" for index in district_indices],
        "area": areas,
        "sale_date": np.datetime64("2020-01-01") + elapsed_days,
        "door_color": rng.choice(["red", "black", "white"], N_SALES),  # No effect on the price.
    }
)
unit_prices = rng.lognormal(8, 0.3, N_DISTRICTS)[district_indices] * (1 + elapsed_days / 5000)
prices = (areas * unit_prices * rng.lognormal(0, 0.08, N_SALES)).round(-3)

model = nearkin.AutoRegressor().fit(sales[:N_TRAIN], prices[:N_TRAIN])

X_test = sales[N_TRAIN:]
y_test = prices[N_TRAIN:]
lower, upper = model.predict_interval(X_test, coverage=0.9).T
print(f"Test R²: {model.score(X_test, y_test):.2f}")
print(f"Coverage of the 90% intervals: {np.mean((lower <= y_test) & (y_test <= upper)):.1%}")

for index, explanation in enumerate(model.explain(X_test[:3], n_neighbors=3)):
    district, area, sale_date, _ = X_test.row(index)
    print(f"\n{district}, {area:.0f} m², {sale_date}: sold for {y_test[index]:,.0f}")
    print(f"  predicted {explanation.prediction:,.0f} ({lower[index]:,.0f} to {upper[index]:,.0f})")
    for neighbor in explanation.neighbors:
        print(f"  {neighbor}")
