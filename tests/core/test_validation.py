"""PyTorch and other DLPack arrays are accepted wherever an index takes an array."""

import numpy as np
import pytest

from nearkin import Index
from tests.search.reference_search import assert_same_result

# Every value is exact in bfloat16.
POINTS = np.random.default_rng(0).integers(-99, 99, (40, 6)).astype(np.float32)


class DLPackArray:
    """An array with no other interface. On a device, it exports only a requested copy."""

    def __init__(self, array, device_type):
        self.array = array
        self.device_type = device_type

    def __dlpack_device__(self):
        return self.device_type, 0

    def __dlpack__(self, *, dl_device=None, **options):
        if self.device_type != 1 and dl_device != (1, 0):
            raise BufferError("The array is not on the CPU.")
        return self.array.__dlpack__(**options)


@pytest.mark.parametrize("device_type", [1, 2])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_dlpack_arrays_are_copied_and_searched(device_type, dtype):
    points = np.asfortranarray(POINTS, dtype)
    index = Index(DLPackArray(points, device_type), keys=DLPackArray(np.arange(40), device_type))
    points[:] = 0
    mask = POINTS[:, 0] > 0
    actual = index.search(
        DLPackArray(POINTS, device_type), 3, include=DLPackArray(mask, device_type)
    )
    assert_same_result(actual, Index(POINTS).search(POINTS, 3, include=mask))


@pytest.mark.parametrize("dtype_name", ["bfloat16", "float16", "float32"])
def test_tensors_that_require_gradients_are_accepted(dtype_name):
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(POINTS, dtype=getattr(torch, dtype_name), requires_grad=True)
    index = Index(tensor[:30])
    index.add(tensor[30:])
    actual = index.search(tensor[::2], 3, exclude=torch.arange(0, 40, 2))
    assert_same_result(actual, [array[::2] for array in Index(POINTS).search(None, 3)])
    with pytest.raises(ValueError, match="Cannot read this Tensor through DLPack"):
        index.search(tensor.to_sparse(), 3)
