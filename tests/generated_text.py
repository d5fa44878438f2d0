"""Generated messages, each of which mentions one topic among filler words."""

import numpy as np

TOPICS = {
    "billing": ["invoice", "refund", "payment", "charge", "receipt"],
    "delivery": ["parcel", "courier", "shipping", "tracking", "postman"],
    "login": ["password", "account", "username", "locked", "sign-in"],
}
FILLER = (
    "hello please could you help me with my the today again yesterday thanks about there is a "
    "problem question quickly still waiting need some advice regarding our last new old"
)


def make_message(rng, keywords):
    words = [*rng.choice(FILLER.split(), rng.integers(4, 9)), *rng.choice(keywords, 2)]
    return " ".join(rng.permutation(words))


def make_messages(row_count, seed=0, topics=TOPICS, probabilities=None):
    """Return a list of messages, and an array of their topics."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(list(topics), row_count, p=probabilities)
    return [make_message(rng, topics[label]) for label in labels], labels
