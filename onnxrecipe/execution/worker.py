"""Runs models in a process of its own, so that a crash or an endless loop there is only a message.

It is started as a script and imports nothing of the package, which keeps its start short. Its argument is the temporary
folder that it removes if its parent is killed. Its first message says that it is ready.

A request is the model (its bytes, its path, or its position among those that are kept), where the weights lie that it
takes as inputs, the engine, and the feeds. The reply is a failure if the model does not load; or else, for each feed,
its outputs by name or a failure. A failure is its kind and a text.
"""

from __future__ import annotations

import math
import os
import pickle
import queue
import re
import shutil
import sys
import threading
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, BinaryIO

KEPT = 2  # models that stay loaded: a match before and after
_PIPE_BYTES = 1 << 20  # the most that Linux allows by default
_FIRST_WITH_NUMPYS_BROADCAST = 7  # an opset
_SMALL_MODEL = 1 << 16  # bytes; it runs in less time than threads take to start
# onnxruntime raises one type for these and for an invalid model, so only its words tell them apart.
_LACKING = (
    "NOT_IMPLEMENTED|not a registered function/op|No Op registered|official released|Unsupported model IR|No opset"
)
Run = Callable[[Mapping[str, object]], dict[str, Any]]
Stored = tuple[str, int, str, tuple[int, ...]]  # a file, and the offset, type and shape of an array in it


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints stays out of the replies
    _limit_memory()
    _widen_pipes(sys.stdin.fileno(), replies.fileno())
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=[requests], daemon=True).start()
    loaded: deque[Run] = deque(maxlen=KEPT)
    _send(replies, "ready")
    while True:
        _serve(loaded, replies, *requests.get())


def _limit_memory() -> None:
    """A model that asks for ever more then fails by itself, before the system has to kill other programs."""
    if sys.platform == "linux":
        import resource

        limit, ceiling = resource.getrlimit(resource.RLIMIT_DATA)
        most = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * 3 // 4
        if limit == resource.RLIM_INFINITY or limit > most:
            resource.setrlimit(resource.RLIMIT_DATA, (most, ceiling))


def _widen_pipes(*pipes: int) -> None:
    """The two processes take turns whenever a pipe is full, and that costs more than most runs do."""
    if sys.platform == "linux":
        import fcntl

        for pipe in pipes:
            with suppress(OSError):
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)


def _listen(requests: queue.SimpleQueue[Any]) -> None:
    """The pipe closes when the parent ends, however it does. This process then ends too, even in mid-run."""
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        shutil.rmtree(sys.argv[1], ignore_errors=True)
        os._exit(0)


def _serve(
    loaded: deque[Run],
    replies: BinaryIO,
    model: int | bytes | str,
    weights: Mapping[str, Stored],
    engine: str,
    feeds: list[Any],
) -> None:
    """The reply goes out before the feeds and the results are freed, so the other process does not wait for that."""
    try:
        run = loaded[model] if isinstance(model, int) else _load(model, engine, bool(weights))
        arrays = {name: _read(*stored) for name, stored in weights.items()} if feeds else {}
    except Exception as error:  # the engines' errors share no base class
        _send(replies, _failure("load", error, engine))
        return
    if isinstance(model, bytes) and not weights:
        loaded.append(run)
    reply: list[object] = []
    for feed in feeds:
        try:
            reply.append(run({**feed, **arrays}))
        except Exception as error:
            reply.append(_failure("run", error, engine))
    _send(replies, reply)


def _failure(kind: str, error: Exception, engine: str) -> tuple[str, str]:
    """The text is without onnxruntime's codes, files and C++ signatures. The reference fails on much that is valid."""
    text = str(error) or type(error).__name__
    kind = "unsupported" if engine == "reference" or re.search(_LACKING, text) else kind
    text = re.sub(r" : \(.*\) -> \(.*\) , Error", ":", text)  # the list of a node's tensors would hide the cause
    text = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:", "", text)
    return kind, re.sub(r"\S+\.(cc|h|cpp):\d+ (.*?\)( const)?( \[with .*?\])? )?", "", text)


def _send(replies: BinaryIO, reply: object) -> None:
    pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
    replies.flush()


def _load(model: bytes | str, engine: str, takes_weights: bool) -> Run:
    if engine == "reference":
        return _reference(model)
    is_small = isinstance(model, bytes) and len(model) < _SMALL_MODEL and not takes_weights
    return _onnxruntime(model, is_small, optimizes=engine == "optimizing")


def _read(path: str, offset: int, dtype: str, shape: tuple[int, ...]) -> object:
    import numpy as np

    return np.fromfile(path, dtype, math.prod(shape), offset=offset).reshape(shape)


def _onnxruntime(model: bytes | str, is_small: bool, optimizes: bool) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    if not optimizes:  # the model is to be judged as it is written, and its weights are to stay mapped, not copied
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.disable_prepacking", "1")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False  # both hold on to memory
    options.enable_mem_reuse = False  # it would take two dims of one name for equal
    options.intra_op_num_threads = 1 if is_small else 0  # which is one for each core
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"], enable_fallback=0)
    names = [output.name for output in session.get_outputs()]
    return lambda feed: dict(zip(names, session.run(None, feed), strict=True))


def _reference(model: bytes | str) -> Run:
    import numpy as np
    import onnx
    from onnx.reference import ReferenceEvaluator

    np.seterr(all="ignore")
    proto = onnx.load(model) if isinstance(model, str) else onnx.load_from_string(model)
    is_old = any(not each.domain and each.version < _FIRST_WITH_NUMPYS_BROADCAST for each in proto.opset_import)
    for node in proto.graph.node if is_old else ():
        if node.op_type == "PRelu" or {"broadcast", "axis"} <= {each.name for each in node.attribute}:
            raise NotImplementedError(f"it would line up the operands of {node.op_type} as later opsets do")
    evaluator = ReferenceEvaluator(proto)

    def run(feed: Mapping[str, object]) -> dict[str, Any]:
        results = zip(evaluator.output_names, evaluator.run(None, dict(feed)), strict=True)
        return {name: np.asarray(each) if isinstance(each, np.generic) else each for name, each in results}

    return run


if __name__ == "__main__":
    main()
