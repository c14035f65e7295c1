"""The real upload path, on a double of the driver whose copies are asynchronous and slow."""

import ctypes.util
import subprocess
from pathlib import Path

import numpy as np
import pytest

from mds_streaming import MDSWriter, StreamingDataset
from support import result_of, start_light, start_python

ROOT = Path(__file__).parents[2]

#: Takes each array by DLPack, queues a read of it, and lets go of it without waiting.
CONSUMER = """
    import ctypes, gc, time
    import numpy as np
    from ctypes import POINTER, byref, c_int, c_int64, c_size_t, c_uint8, c_void_p, py_object
    from mds_streaming import Pad

    class Tensor(ctypes.Structure):
        _fields_ = [("data", c_void_p), ("device", c_int * 2), ("axes", c_int)]
        _fields_ += [("type", c_uint8 * 4)]
        _fields_ += [("shape", POINTER(c_int64)), ("unused", c_void_p * 3)]
        _fields_ += [("deleter", ctypes.CFUNCTYPE(None, c_void_p))]

    driver, python, context = ctypes.CDLL("libcuda.so.1"), ctypes.pythonapi, c_void_p()
    python.PyCapsule_GetPointer.restype, USED = POINTER(Tensor), b"used_dltensor"
    count = lambda name: c_int.in_dll(driver, f"double_{name}").value

    # JAX names one stream, makes its computing stream wait for that, and reads on the latter.
    named, computing, arrived = int(os.environ.get("NAMED_STREAM", 1)), c_void_p(), c_void_p()
    driver.cuInit(0)
    if "IS_JAX" in os.environ:
        driver.cuCtxSetCurrent(c_void_p(1))
        driver.cuStreamCreate(byref(computing), 0)
        driver.cuEventCreate(byref(arrived), 0)
        driver.cuCtxSetCurrent(None)

    def read(array):
        capsule = py_object(array.__dlpack__(stream=named))
        pointer = python.PyCapsule_GetPointer(capsule, b"dltensor")
        python.PyCapsule_SetName(capsule, USED)
        it = pointer.contents
        dtype = ["int", "uint", "float"][it.type[0]] + str(it.type[1])
        host = np.zeros(it.shape[: it.axes], dtype)
        assert (list(it.device), host.shape, dtype) == ([2, 0], array.shape, array.dtype)
        driver.cuCtxGetCurrent(byref(context))
        assert context.value is None, "the thread's context was changed"
        driver.cuCtxSetCurrent(c_void_p(1))
        places = c_void_p(host.ctypes.data), c_void_p(it.data)
        if computing:
            driver.cuEventRecord(arrived, None)
            driver.cuStreamWaitEvent(computing, arrived, 0)
        driver.cuMemcpyDtoHAsync_v2(*places, c_size_t(host.nbytes), computing)
        driver.cuCtxSetCurrent(None)
        it.deleter(pointer)
        return host

    options = {"pad": {"tokens": Pad()}, "dtypes": {"tokens": "int64"}}
    open_dataset = lambda: StreamingDataset(local=sys.argv[1], batch_size=4)
    on_gpu = {"device": "cuda:0", "tensors": "dlpack", **eval(sys.argv[3])}
    dataset = open_dataset()
    if "IS_TORCH" in os.environ:
        import torch_cuda_double as torch
        sys.modules["torch"], on_gpu["tensors"], read = torch, "torch", torch.Tensor.read
    c_int.in_dll(driver, "double_is_capturing").value = named != -1
    batches = dataset.batches(**options, **on_gpu)
    if sys.argv[2] == "keep":
        batches = list(batches)
    take = lambda value: value if isinstance(value, (list, np.ndarray)) else read(value)
    seen = [{name: take(value) for name, value in batch.items()} for batch in batches]
    if "DOUBLE_UPLOAD_US" in os.environ and "DOUBLE_IGNORE" not in os.environ:
        assert dataset.stats()["gpu_copy_wait_seconds"] > 0.001
    del batches
    gc.collect()
    driver.cuCtxGetCurrent(byref(context))
    assert context.value is None, "the epoch's end changed the thread's context"
    assert (count("context_releases"), count("capture_faults")) == (0, 0)
    driver.cuCtxSetCurrent(c_void_p(1))
    driver.cuStreamSynchronize(computing)
    same = lambda a, b: a.keys() == b.keys() and all(np.array_equal(a[k], b[k]) for k in a)
    wrong = sum(not same(*it) for it in zip(seen, open_dataset().batches(**options), strict=True))
    wait_until(lambda: count("device_allocations") == count("device_frees"))
    allocations = count("device_allocations")
    if "IS_TORCH" in os.environ:
        assert allocations == 0 and not torch.in_use
        allocations = len(torch.all_blocks)
    print(json.dumps([len(seen), wrong, count("pinned_allocations"), allocations]))
"""

#: torch is real here, but for the GPU's tensors, which are read from the double at once.
LOADER = (
    "\n    import json, os, sys"
    + CONSUMER[: CONSUMER.index("    options = ")]
    + """
    import torch, torch_cuda_double
    from mds_streaming import StreamingDataLoader, StreamingDataset
    from mds_streaming.dataset import torch_memory

    uploaded = []
    def view(tensor, dtype):
        uploaded.append(tensor.shape)
        return torch.from_numpy(tensor.read()).view(dtype)
    torch_memory.torch, torch_cuda_double.Tensor.view = torch_cuda_double, view

    def collate(samples):
        tokens = torch.cat([torch.tensor(sample["tokens"].astype("int64")) for sample in samples])
        return {"tokens": tokens, "nested": (tokens > 9, tokens[:0], np.arange(2000), "text")}

    def run(**options):
        dataset = StreamingDataset(local=sys.argv[1], batch_size=4)
        loader = StreamingDataLoader(dataset, 4, collate_fn=collate, **options)
        return [(batch, loader.state_dict()["sample_in_epoch"]) for batch in loader]

    seen = run(device="cuda:0", **eval(sys.argv[3]))
    driver.cuCtxGetCurrent(byref(context))
    assert context.value is None, "the thread's context was changed"
    assert count("device_allocations") == 0 and not torch_cuda_double.in_use
    driver.cuCtxSetCurrent(c_void_p(1))
    driver.cuStreamSynchronize(computing)
    flat = lambda batch, position: [batch["tokens"], *batch["nested"], position]
    same = lambda ours, theirs: all(map(np.array_equal, flat(*ours), flat(*theirs)))
    wrong = sum(not same(*pair) for pair in zip(seen, run(), strict=True))
    print(json.dumps([len(seen), wrong, len(uploaded), count("pinned_allocations")]))
"""
)

SLOW_COPIES, SLOW_CONSUMER = {"DOUBLE_UPLOAD_US": "1000"}, {"DOUBLE_READ_US": "1000"}
EARLIER_WORK = {"DOUBLE_SCRIBBLE_US": "1000"}

JAX, TORCH, NO_STREAM = {"IS_JAX": "1"}, {"IS_TORCH": "1"}, {"NAMED_STREAM": "-1"}


@pytest.fixture(scope="module")
def consume(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpu")
    build = ["cc", "-shared", "-fPIC", "-pthread", "-o", folder / "libcuda.so.1"]
    subprocess.run([*build, ROOT / "reader/tests/cuda_double.c"], check=True)
    # A toolkit's stub lies on the path too, as in many containers, and must lose to the driver.
    stub = ["cc", "-shared", "-x", "c", "-o", folder / "libcuda.so", "-"]
    subprocess.run(stub, input=b"int cuInit(unsigned flags) { return 34; }", check=True)
    columns = {"tokens": "ndarray:uint16", "weight": "float32", "text": "str"}
    with MDSWriter(out=folder / "data", columns=columns) as writer:
        # Ever longer, so that the buffers must grow.
        for n in range(400):
            writer.write({"tokens": np.full(100 + n, n, np.uint16), "weight": n, "text": str(n)})

    def run(variables, how="drop", code=CONSUMER, **options):
        environment = {"LD_LIBRARY_PATH": str(folder), **variables}
        start = start_python if code is LOADER else start_light
        return result_of(start(code, folder / "data", how, options, env=environment))

    return run


@pytest.mark.parametrize("speeds", [{}, SLOW_COPIES, SLOW_CONSUMER])
@pytest.mark.parametrize("how", ["drop", "keep"])
def test_every_batch_is_right_and_all_memory_is_freed(consume, speeds, how):
    batches, wrong, pinned, _ = consume(speeds, how)
    assert (batches, wrong) == (100, 0) and 2 < pinned <= 12


@pytest.mark.parametrize("speeds", [SLOW_COPIES, SLOW_CONSUMER])
@pytest.mark.parametrize("consumer", [JAX, TORCH, NO_STREAM], ids=str)
def test_each_kind_of_consumer_gets_every_batch_right(consume, consumer, speeds):
    assert consume(consumer | speeds)[:2] == [100, 0]


@pytest.mark.parametrize("speeds", [SLOW_COPIES, EARLIER_WORK])
def test_torchs_memory_is_used_again_once_earlier_work_is_done(consume, speeds):
    _, wrong, _, allocations = consume(TORCH | speeds, prefetch=2)
    assert wrong == 0 and allocations < 100


def test_torchs_errors_come_as_they_are_and_batches_made_ahead_are_freed(consume):
    code = """
        import pytest, torch_cuda_double as torch
        sys.modules["torch"] = torch
        dataset = StreamingDataset(local=sys.argv[1], batch_size=4, columns=["weight"])
        torch.most_blocks = 0
        with pytest.raises(torch.OutOfMemoryError):
            next(dataset.batches(device="cuda:0"))
        torch.most_blocks, torch.is_capturing = 1000, True
        with pytest.raises(RuntimeError, match="captures a CUDA graph"):
            next(dataset.batches(device="cuda:0"))
        torch.is_capturing = False
        wait_until(lambda: not torch.in_use)
        batches = dataset.batches(device="cuda:0")
        wait_until(lambda: len(torch.in_use) > 3)
        batches.close()
        wait_until(lambda: not torch.in_use)
        # Exit must not hang on threads that are allocating.
        batches = dataset.batches(device="cuda:0")
        print(json.dumps(next(batches)["weight"].shape))
    """
    assert consume(SLOW_COPIES, code=code) == [4]


def test_memory_is_used_again_and_there_can_be_more_buffers(consume):
    _, wrong, pinned, allocations = consume(SLOW_COPIES, pinned_buffers=8, prefetch=2)
    assert wrong == 0 and pinned > 12 and allocations < 150


@pytest.mark.parametrize(
    ("wait", "speeds"),
    [
        ("pinned", SLOW_COPIES),
        ("arrival", SLOW_COPIES),
        ("arrival", SLOW_COPIES | TORCH),
        ("record_stream", SLOW_CONSUMER | TORCH),
        ("context", SLOW_CONSUMER | JAX),
    ],
)
def test_without_any_one_wait_batches_go_wrong(consume, wait, speeds):
    assert consume({**speeds, "DOUBLE_IGNORE": wait})[1] > 0


def test_a_gpu_that_is_not_there_is_named_and_costs_no_epoch(consume):
    code = """
        dataset = StreamingDataset(local=sys.argv[1], batch_size=4)
        try:
            dataset.batches(device="cuda:3", tensors="dlpack")
        except RuntimeError as error:
            print(json.dumps([str(error), dataset.next_epoch]))
    """
    message = "GPU 3 can't be used: the CUDA driver answered CUDA_ERROR_INVALID_DEVICE"
    assert consume({}, code=code) == [message, 0]


@pytest.mark.skipif(ctypes.util.find_library("cuda"), reason="there is a driver")
def test_without_a_driver_a_gpu_is_a_clear_error(numbers):
    with pytest.raises(RuntimeError, match=r"driver \(libcuda.so\) is not installed"):
        StreamingDataset(local=numbers, batch_size=1).batches(device="cuda")


@pytest.mark.parametrize(
    ("speeds", "options"),
    [
        (SLOW_COPIES, {"num_workers": 2}),
        (SLOW_CONSUMER, {"num_workers": 2}),
        (SLOW_COPIES, {"num_workers": 0}),
        ({}, {"num_workers": 2, "worker_mode": "thread"}),
        (SLOW_COPIES, {"on_error": "raise"}),
    ],
)
def test_a_collators_tensors_go_through_the_pinned_buffers(consume, speeds, options):
    batches, wrong, uploads, pinned = consume(speeds, code=LOADER, **options)
    assert (batches, wrong, uploads) == (100, 0, 300) and 2 < pinned <= 12
