"""torch's rules for capturing a CUDA graph, as far as they can be checked without a GPU."""

import contextlib
import threading
from unittest.mock import MagicMock, Mock

import pytest
import torch as th
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from sb3_double.fast import proven
from sb3_double.fast.cuda_graph import CudaGraph, using_cuda
from sb3_double.fast.proven import Proven


class Layouts(TorchDispatchMode):
    """Notes the strides of each convolution's arguments, by which cuDNN chooses and prepares its kernels."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if "convolution" in func.name():
            self.seen.add((func, *(leaf.stride() for leaf in tree_leaves(args) if isinstance(leaf, th.Tensor))))
        return func(*args, **kwargs or {})


def test_the_warm_up_runs_every_convolution_of_the_capture(monkeypatch):
    layers, layouts, warmed_up = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 4, 3)), Layouts(), set()

    @contextlib.contextmanager
    def capture(*args, **kwargs):
        warmed_up.update(layouts.seen)
        layouts.seen.clear()
        yield

    for name in ("CUDAGraph", "Stream", "current_stream", "stream"):
        monkeypatch.setattr(th.cuda, name, MagicMock())
    monkeypatch.setattr(th.cuda, "graph", capture)
    pictures = th.randn(2, 3, 8, 8).contiguous(memory_format=th.channels_last)
    with layouts:
        CudaGraph(lambda x: th.autograd.grad(layers(x).sum(), list(layers.parameters())), [pictures])
    assert len(layouts.seen) == 4 and layouts.seen <= warmed_up


@pytest.fixture
def doubled(monkeypatch):
    """A function whose inputs are tensors, as on CUDA, with a stand-in for its graph."""
    monkeypatch.setattr(proven, "CudaGraph", lambda function, _: Mock(run=lambda inputs: function(*inputs)))
    return Proven(lambda x: 2 * x, nn.Module())


@contextlib.contextmanager
def other_thread(daemon, uses_an_agent):
    has_started, may_end = threading.Event(), threading.Event()

    def work():
        with using_cuda() if uses_an_agent else contextlib.nullcontext():
            pass
        has_started.set()
        may_end.wait()

    (thread := threading.Thread(target=work, daemon=daemon)).start()
    has_started.wait()
    try:
        yield
    finally:
        may_end.set()
        thread.join()


@pytest.mark.parametrize(
    ("daemon", "uses_an_agent", "captures"), [(False, False, False), (True, True, False), (True, False, True)]
)
def test_no_capture_starts_beside_a_thread_that_may_use_cuda(doubled, daemon, uses_an_agent, captures):
    with other_thread(daemon, uses_an_agent):
        assert (doubled(th.ones(3)) is not None) == captures
    assert doubled(th.ones(3)).tolist() == [2, 2, 2]
    with other_thread(daemon, uses_an_agent):  # a replay needs no care
        assert doubled(th.ones(3)).tolist() == [2, 2, 2]


@pytest.mark.parametrize("daemon", [False, True])
def test_a_worker_thread_never_captures(doubled, daemon):
    results = []
    (worker := threading.Thread(target=lambda: results.append(doubled(th.ones(3))), daemon=daemon)).start()
    worker.join()
    assert results == [None]


def test_a_thread_that_arrives_during_a_capture_waits_for_its_end():
    order = []

    def arrive():
        with using_cuda():
            order.append("other thread")

    with using_cuda():
        (thread := threading.Thread(target=arrive, daemon=True)).start()
        thread.join(0.05)
        order.append("capture")
    thread.join()
    assert order == ["capture", "other thread"]
