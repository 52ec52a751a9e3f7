"""The delta operator of llama.cpp or ik_llama.cpp, from a build of its ggml library."""

import ctypes
from ctypes import c_bool, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from tools.bench_kernels.timing import Work


class _Parameters(ctypes.Structure):
    _fields_ = (("bytes", c_size_t), ("buffer", c_void_p), ("no_alloc", c_bool))


class Graph:
    def __init__(self, path: Path, room: int) -> None:
        self.library = ctypes.CDLL(str(path))
        self.is_ik = hasattr(self.library, "ggml_delta_net")
        self.context = self.call("init", _Parameters(room, None, False))
        self.graph = self.call("new_graph", self.context)

    def __del__(self) -> None:
        self.call("free", self.context)

    def call(self, name: str, *arguments: Any) -> c_void_p:
        function = getattr(self.library, f"ggml_{name}")
        function.restype = c_void_p
        return c_void_p(function(*arguments))

    def tensor(self, x: Any, order: tuple[int, ...] = (0, 1, 2, 3)) -> c_void_p:
        x = x.float().contiguous()
        sizes = [c_int64(size) for size in reversed(x.shape)]
        made = self.call("new_tensor_4d", self.context, 0, *sizes)
        ctypes.memmove(self.call("get_data", made), x.data_ptr(), x.nbytes)
        return self.call("permute", self.context, made, *order) if order != (0, 1, 2, 3) else made

    def add_delta(self, q: Any, k: Any, v: Any, g: Any, beta: Any, state: Any) -> None:
        """Each project's own layouts, from [1, T, H, ...] tensors."""
        if self.is_ik:
            inputs = [self.tensor(x.transpose(1, 2)) for x in (q, k)]
            inputs += [self.tensor(v, (0, 2, 1, 3)), self.tensor(g[None], (2, 0, 3, 1))]
            inputs += [self.tensor(beta[:, :, None], (2, 0, 1, 3))]
            inputs += [self.tensor(state.flatten(1, 2)[None])]
            result = self.call("delta_net", self.context, *inputs, None)
        else:
            inputs = [self.tensor(x) for x in (q, k, v, g[..., None], beta[..., None], state)]
            result = self.call("gated_delta_net", self.context, *inputs, c_int64(1))
        self.call("build_forward_expand", self.graph, result)

    def work(self, threads: int) -> Work:
        return lambda: self.call("graph_compute_with_ctx", self.context, self.graph, c_int(threads))
