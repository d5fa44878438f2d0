"""Recommend films from star ratings, and explain each recommendation.

The viewers are simulated: each has one favorite genre, and rates a few films outside it.
"""

import numpy as np
import polars as pl

from nearkin import Recommender

FILMS_BY_GENRE = {
    "science fiction": ["Alien", "Blade Runner", "Solaris", "Arrival", "Gattaca", "Moon"],
    "western": ["Unforgiven", "Rio Bravo", "High Noon", "True Grit", "Shane", "Stagecoach"],
    "animation": ["Up", "Spirited Away", "Toy Story", "Coco", "Ratatouille", "Ponyo"],
    "crime": ["Heat", "Fargo", "Chinatown", "Goodfellas", "Zodiac", "Rififi"],
}


def simulate_ratings(n_viewers: int = 300) -> pl.DataFrame:
    rng = np.random.default_rng(0)
    ratings = []
    for viewer in range(n_viewers):
        favorite_genre = rng.choice(list(FILMS_BY_GENRE))
        for genre, films in FILMS_BY_GENRE.items():
            rating_probability = 0.6 if genre == favorite_genre else 0.1
            possible_stars = [4, 5] if genre == favorite_genre else [1, 2, 3]
            for film in films:
                if rng.random() < rating_probability:
                    ratings.append((viewer, film, int(rng.choice(possible_stars))))
    return pl.DataFrame(ratings, schema=["viewer", "film", "stars"], orient="row")


model = Recommender().fit(simulate_ratings(), user="viewer", item="film", value="stars")

print("For viewer 7:")
for explanation in model.explain(7, n=2):
    print(" ", explanation)

print("For a new viewer who liked Alien and Moon:")
for explanation in model.explain(["Alien", "Moon"], n=3):
    print(" ", explanation)

print("Similar to Rio Bravo:", ", ".join(model.similar("Rio Bravo", n=3).items))
print("For a viewer with no ratings:", ", ".join(model.recommend("unknown viewer", n=3).items))
