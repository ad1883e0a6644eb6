"""A model with the first engine that can run it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import cache

import numpy as np
from msgspec.structs import replace

from onnxrecipe.execution.engines import MISSING, Engine, Feed, LoadError, Results, RunError, UnsupportedError
from onnxrecipe.execution.programs import Program
from onnxrecipe.graph.model import Declaration

AS_FLOAT = " as float32"  # ends the name of an input or an output that stands for one of a type that numpy lacks


class Runnable:
    """Each engine gets it as it is, and then with its declared ops spelled out. It is good until the next edit."""

    def __init__(
        self,
        build: Callable[[bool], Program],
        engines: Sequence[Engine],
        declared: Collection[Declaration],
        outputs: Sequence[str],
        title: str,
        is_random: bool = False,
    ) -> None:
        """`outputs` are the names under which the program's outputs are handed on, in their order."""
        self._build, self._outputs, self._title, self._is_random = cache(build), outputs, title, is_random
        self._has_plugins = any(each.facts for each in declared)
        forms = [False, True] if any(each.body for each in declared) else [False]
        self._candidates = [(engine, is_spelled_out) for engine in engines for is_spelled_out in forms]
        self.engine: Engine | None = None  # once one has run it

    def __call__(self, feeds: Sequence[Feed]) -> list[Results | RunError]:
        """Inputs that it does not have are ignored."""
        lacking: list[RunError] = []
        for engine, is_spelled_out in self._candidates:
            try:
                results = self._run(engine, self._build(is_spelled_out), feeds)
            except RunError as error:
                # An engine may have a schema of its own for a plugin that it cannot run. The recipe's word counts.
                if not isinstance(error, UnsupportedError) and not (isinstance(error, LoadError) and self._has_plugins):
                    raise error.about(self._title) from None
                lacking.append(error)
                continue
            unsupported = [each for each in results if isinstance(each, UnsupportedError)]
            if self.engine or not results or len(unsupported) < len(results):
                self.engine, self._candidates = engine, [(engine, is_spelled_out)]
                return results
            lacking += unsupported
        first = lacking[0] if lacking else RunError(MISSING)
        raise UnsupportedError(first.cause, first.engine).about(self._title)

    def _run(self, engine: Engine, program: Program, feeds: Sequence[Feed]) -> list[Results | RunError]:
        graph = program.skeleton.graph
        inputs, outputs = {info.name for info in graph.input}, [info.name for info in graph.output]

        def own_part(feed: Feed) -> Feed:
            widened = {
                name + AS_FLOAT: np.asarray(feed[name], np.float32) for name in feed if name + AS_FLOAT in inputs
            }
            return {name: datum for name, datum in feed.items() if name in inputs} | widened

        def named(results: Results | RunError) -> Results | RunError:
            if isinstance(results, RunError):
                return results.about(self._title)
            return {name: results[own] for name, own in zip(self._outputs, outputs, strict=True)}

        if self._is_random and feeds:  # a loaded model goes on from its last draw, so each feed gets a new one
            return [named(*engine.run(replace(program), [own_part(feed)])) for feed in feeds]
        return list(map(named, engine.run(program, list(map(own_part, feeds)))))
