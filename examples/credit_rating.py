"""Predict loan defaults from a raw table, and list the past loans behind each prediction.

The loans are synthetic. For real ones, start from `pl.read_csv("loans.csv")`.
"""

import numpy as np
import polars as pl

import nearkin

N_LOANS = 2000
N_APPLICATIONS = 3

rng = np.random.default_rng(0)
loans = pl.DataFrame(
    {
        "loan_id": [f"L-{index:04}" for index in range(N_LOANS)],
        "income": rng.lognormal(10.5, 0.4, N_LOANS).round(-2),
        "amount": rng.lognormal(9, 0.6, N_LOANS).round(-2),
        "job": rng.choice(["salaried", "self-employed", "student", "retired"], N_LOANS),
        "missed_payments": rng.poisson(0.5, N_LOANS),
        "owns_home": rng.random(N_LOANS) < 0.5,
        "branch": rng.choice(["north", "south", "east"], N_LOANS),
    }
)
log_odds = loans.select(
    2 * (pl.col("amount") / pl.col("income")).log()
    + 1.5 * pl.col("missed_payments")
    + 2 * (pl.col("job") == "student")
    - pl.col("owns_home")
).to_series()
outcomes = np.where(log_odds.to_numpy() + rng.logistic(size=N_LOANS) > 0, "defaulted", "repaid")
# Every 20th income is missing.
loans = loans.with_columns(pl.when(pl.int_range(N_LOANS) % 20 > 0).then("income"))
past_loans = loans[:-N_APPLICATIONS]
applications = loans[-N_APPLICATIONS:]

# The identifier, the strings and the missing values need no preprocessing.
model = nearkin.AutoClassifier().fit(past_loans, outcomes[:-N_APPLICATIONS])
print(f"Accuracy on held-out loans: {model.held_out_score_:.0%}")
print(f"Majority-class baseline: {model.baseline_score_:.0%}")

print("\nFeature importances:")
importances = zip(model.feature_importances_, past_loans.columns, strict=True)
for importance, column_name in sorted(importances, reverse=True):
    print(f"{column_name:>16} {importance:4.0%}")

default_probabilities = model.predict_proba(applications)[:, 0]
explanations = model.explain(applications, n_neighbors=3)
for application, probability, explanation in zip(
    applications.rows(), default_probabilities, explanations, strict=True
):
    print(f"\n{application}: {probability:.0%} probability of default. Nearest past loans:")
    for neighbor in explanation.neighbors:
        print(f"  {neighbor.values['loan_id']}: {neighbor}")
