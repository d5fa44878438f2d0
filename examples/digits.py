"""Classify handwritten digits, and inspect the least confident prediction."""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import nearkin

GRAY_LEVELS = " .+##"  # Pixel values are 0 to 16, so each character covers four of them.

X_train, X_test, y_train, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
model = nearkin.AutoClassifier().fit(X_train, y_train)
print(f"Test accuracy: {model.score(X_test, y_test):.1%}, with k = {model.n_neighbors_}")

query_index = model.predict_proba(X_test).max(axis=1).argmin()
query = X_test[[query_index]]
prediction_set = model.classes_[model.predict_set(query, coverage=0.99)[0]]
print(f"The least confident prediction is for a {y_test[query_index]}.")
print(f"Its 99% prediction set is {prediction_set.tolist()}.")

neighbors = model.explain(query)[0].neighbors
print(f"The query, then its neighbors, labeled {[neighbor.target for neighbor in neighbors]}:\n")
images = [query, *(X_train[neighbor.row] for neighbor in neighbors)]
for pixel_rows in zip(*(image.reshape(8, 8) for image in images), strict=True):
    print(" | ".join("".join(GRAY_LEVELS[int(pixel) // 4] for pixel in row) for row in pixel_rows))
