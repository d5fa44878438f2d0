import numpy as np
from numpy.testing import assert_allclose
from sklearn.feature_extraction.text import TfidfVectorizer

from nearkin.preprocessing.ngrams import compute_tfidf, count_ngrams, fit_vocabulary
from tests.generated_text import make_messages


def encode_texts(training_texts, texts):
    return compute_tfidf(count_ngrams(texts), *fit_vocabulary(count_ngrams(training_texts)))


def test_similarities_match_scikit_learn():
    texts = make_messages(40)[0] * 2  # Every n-gram then recurs.
    vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    reference = vectorizer.fit_transform(texts)
    expected = (reference @ reference.T).toarray()
    tfidf, sketch = encode_texts(texts, texts)
    assert_allclose((tfidf @ tfidf.T).toarray(), expected, atol=1e-3)
    assert np.abs(sketch @ sketch.T - expected).mean() < 0.05


def test_unknown_words_count_in_the_sketch():
    texts = ["ZEBRA", "ｚｅｂｒａ", "жираф", ""]
    tfidf, sketch = encode_texts(["1 1", "1"], texts)
    assert tfidf.sum() == 0
    assert_allclose(sketch @ sketch[0], [1, 1, 0, 0], atol=0.15)
