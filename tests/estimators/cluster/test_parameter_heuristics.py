import subprocess
import sys

import numpy as np
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from nearkin.estimators.cluster.parameter_heuristics import compute_k_distance_curve


def test_k_distance_curve_counts_row_itself():
    points = np.random.default_rng(0).normal(size=(50, 2))
    expected = np.sort(np.sort(cdist(points, points))[:, 3])
    assert_allclose(compute_k_distance_curve(points, 4, "euclidean"), expected)


def test_cluster_functions_do_not_import_sklearn():
    script = (
        "import sys\n"
        "from nearkin.estimators.cluster import dbscan_labels, parameter_heuristics\n"
        "assert 'sklearn' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
