import gc
import pickle
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nearkin.kernels.array_ops import add_matrix_product
from nearkin.kernels.jit import bind_signature
from nearkin.kernels.sort import is_nearer

# Both targets compile `min` and `view`, which Numba defines once for all targets.
TWO_TARGETS_SCRIPT = """
import sys
import numba
import numpy as np
from nearkin.kernels.jit import kernel

def compute_bits(value, limit):
    return min(np.float32(value).view(np.int32), limit)

decorators = {"numba": numba.njit, "nearkin": kernel}
print(*(decorators[name](compute_bits)(1.0, 2**40) for name in sys.argv[1:]))
print(numba.njit(lambda size: np.ones(size).sum())(3))
"""


def test_read_only_arrays_need_no_other_specialization():
    left, right = np.random.default_rng(0).integers(0, 9, (2, 4, 4)).astype(float)
    out = np.zeros((4, 4))
    add_matrix_product(left, right, out)
    compiled_count = len({id(result) for result in add_matrix_product.overloads.values()})
    left.flags.writeable = False
    for _ in range(2):
        bind_signature(partial(add_matrix_product, left, right, out))()
        add_matrix_product(left, right, out)
    assert_array_equal(out, 5 * left @ right)
    assert len({id(result) for result in add_matrix_product.overloads.values()}) == compiled_count
    assert gc.isenabled()


def test_kernel_is_pickled_by_name():
    assert pickle.loads(pickle.dumps(add_matrix_product)) is add_matrix_product


def test_python_cannot_call_inline_function():
    with pytest.raises(TypeError, match="is_nearer is not a kernel"):
        is_nearer(0.0, 0, 1.0, 1)


@pytest.mark.parametrize("order", [("numba", "nearkin"), ("nearkin", "numba")], ids="-".join)
def test_kernels_coexist_with_numba_cpu_target(order):
    output = subprocess.check_output([sys.executable, "-c", TWO_TARGETS_SCRIPT, *order], text=True)
    expected_bits = str(np.float32(1).view(np.int32))
    assert output.split() == [expected_bits, expected_bits, "3.0"]
