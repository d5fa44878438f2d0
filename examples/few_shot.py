"""Learn a metric on base classes, then classify novel classes from one example each.

The data is synthetic, and resembles sensor readings: 6 latent dimensions separate the classes, and
24 with higher variance are noise. The base classes are enough to learn which are which.
"""

import numpy as np
from sklearn.preprocessing import StandardScaler

import nearkin

N_BASE_CLASSES = 30
N_NOVEL_CLASSES = 10
SAMPLES_PER_CLASS = 30

rng = np.random.default_rng(0)
n_classes = N_BASE_CLASSES + N_NOVEL_CLASSES
y = np.repeat(np.arange(n_classes), SAMPLES_PER_CLASS)
signal = rng.normal(size=(n_classes, 6))[y] + rng.normal(0, 0.25, (len(y), 6))
noise = rng.normal(0, 2, (len(y), 24))
readings = np.hstack([signal, noise]) @ rng.normal(size=(30, 30))
is_base = y < N_BASE_CLASSES
X = StandardScaler().fit(readings[is_base]).transform(readings)

nca = nearkin.NeighborhoodComponentsAnalysis(n_components=6).fit(X[is_base], y[is_base])

# The support set is the first sample of each novel class, and the other samples are the queries.
novel_indices = np.flatnonzero(~is_base)
support_indices = novel_indices[::SAMPLES_PER_CLASS]
query_indices = np.setdiff1d(novel_indices, support_indices)
for metric_name, points in [("Euclidean", X), ("Learned", nca.transform(X))]:
    model = nearkin.KNeighborsClassifier(n_neighbors=1)
    model.fit(points[support_indices], y[support_indices])
    accuracy = model.score(points[query_indices], y[query_indices])
    print(f"{metric_name} metric: {accuracy:.0%} accuracy on {N_NOVEL_CLASSES} novel classes")
