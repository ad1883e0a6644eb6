"""Runs models in onnxruntime, in a process of its own, so that a crash there is only a message.

It is started as a script and imports nothing of the package, which keeps its start short.
"""

from __future__ import annotations

import os
import pickle
import sys
from typing import Any


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints stays out of the replies
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    while True:
        try:
            path, feeds = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        pickle.dump(_run(onnxruntime, path, feeds), replies)
        replies.flush()


def _run(onnxruntime: Any, path: str, feeds: list[dict[str, Any]]) -> tuple[str, Any]:
    options = onnxruntime.SessionOptions()
    # The model is to be judged as it is written, and its weights are to stay mapped, not copied.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.disable_prepacking", "1")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED  # as the nodes are listed
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False  # both hold on to memory
    options.log_severity_level = 4
    stage = "load"
    try:
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        stage = "run"
        return "done", [session.run(None, feed) for feed in feeds]
    except Exception as error:  # onnxruntime's errors share no base class
        return stage, str(error)


if __name__ == "__main__":
    main()
