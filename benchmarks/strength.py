"""How many wrong rules does the default check refuse?

    python benchmarks/strength.py [RECIPE...] [--models FOLDER]... [--sample N]

Each bundled rule that is to keep the results is mutated, and applied without a check to the models of its tests and to
real models that it changes. A search that shares no code with the check then tells whether the result is wrong. Exits 1
if a bundled rule is refused, or if under 99% of the wrong results are.
"""

import argparse
import contextlib
import functools
import multiprocessing
import random
import re
import resource
import sys
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import mutations
import numpy as np
import onnx
import onnxruntime
import yaml

from onnxrecipe import Error, bundle
from onnxrecipe.checks.verifier import Options
from onnxrecipe.commands import applying, testing
from onnxrecipe.execution.process import Worker

TARGET = 0.99
REAL_MODELS = 2  # for each recipe, or each rule of the lowerings: the smallest that it changes
RUNS_OF_A_TEST, RUNS_OF_A_REAL_MODEL = 600, 12
WRONG_FROM = 2e-3  # of the tensor's largest value
MOST_BYTES = 8 << 30  # of memory, for one run of a mutant's result
MOST_KEPT = 1 << 30  # bytes of expected tensors: past that, a model for large images gets no further run
SIZES = [1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 16, 31, 32, 48, 64]
SCALES = [1, 10, 0.1, 100, 3, 1e-3, 1e3]
onnxruntime.set_default_logger_severity(4)


class Search:
    """Runs whole models in onnxruntime, and compares every tensor that they have by one name."""

    def __init__(self, original, right, runs):
        run_original, run_right = runner(original), runner(right)
        self.cases = []  # each feed, with the tensors on which the bundled rule agrees: those show no rounding
        kept = 0
        for feed in (random_feed(original, seed) for seed in range(runs)):
            with contextlib.suppress(Exception):
                old, new = run_original(feed), run_right(feed)
                agreed = {name: each for name, each in old.items() if gap(each, new.get(name, each)) < WRONG_FROM / 20}
                self.cases.append((feed, agreed))
                kept += sum(np.asarray(each).nbytes for each in agreed.values())
            if kept > MOST_KEPT:
                break

    def finds_fault_in(self, model):
        """In a process of its own, since a wrong model can crash the runtime."""
        process = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(self._differs(model)))
        process.start()
        process.join()
        return process.exitcode != 0

    def _differs(self, model):
        resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
        try:
            run = runner(model)
        except Exception as error:
            return "NOT_IMPLEMENTED" not in str(error)
        for feed, expected in self.cases:
            try:
                actual = run(feed)
            except Exception:
                return True
            if any(gap(expected[name], actual[name]) > WRONG_FROM for name in actual.keys() & expected.keys()):
                return True
        return False


def runner(model):
    model = onnx.ModelProto.FromString(model.SerializeToString())
    inner = {name for node in model.graph.node for name in node.output if name}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in sorted(inner - names(model.graph.output)))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.intra_op_num_threads = (
        onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL,
        1,
    )
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    outputs = [info.name for info in model.graph.output]
    return lambda feed: dict(zip(outputs, session.run(None, feed), strict=True))


def names(infos):
    return {info.name for info in infos}


def random_feed(model, seed):
    generator, sizes, feed = np.random.default_rng(seed), {}, {}
    for info in model.graph.input:
        if info.name in names(model.graph.initializer):
            continue
        dims = info.type.tensor_type.shape.dim
        drawn = [int(generator.choice(SIZES[:3] if not axis else SIZES)) for axis in range(len(dims))]
        shape = [
            dim.dim_value if dim.dim_value > 0 else sizes.setdefault(dim.dim_param or object(), size)
            for dim, size in zip(dims, drawn, strict=True)
        ]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type)
        values = generator.standard_normal(shape) * SCALES[seed % len(SCALES)]
        values = [values, values, np.round(values), abs(values), -abs(values)][seed % 5]
        if dtype.kind != "f":
            values = generator.integers(*[(0, 2), (0, 10), (-5, 5)][0 if "mask" in info.name else seed % 3], shape)
        feed[info.name] = np.asarray(values).astype(dtype)
    return feed


def gap(old, new):
    if not isinstance(old, np.ndarray) or old.dtype == object:
        return 0
    if np.shape(new) != old.shape or new.dtype != old.dtype:
        return np.inf
    old, new = old.astype(np.float64), new.astype(np.float64)
    counts = np.isfinite(old)
    with np.errstate(all="ignore"):
        errors = np.nan_to_num(abs(old - new)[counts], nan=np.inf)
    return errors.max(initial=0) / max(abs(old[counts]).max(initial=0), 1e-6)


def outcome(recipe, model, mode, worker):
    """The result without its history, or None if it is refused."""
    try:
        result = applying.run(recipe, model, None, Options(mode), worker).model
    except Error:
        return None
    result.ClearField("metadata_props")
    return result


def units(names):
    """Each recipe as plain data, with its tests. The lowerings may undo each other, so there each rule is one."""
    for name in names:
        data = yaml.safe_load(bundle.names()[name].read_text(encoding="utf-8"))
        data.pop("tests", None)
        if name not in bundle.lowerings():
            yield from [(name, None, data)] if any(mutations.rules(data)) else []
            continue
        for path, rule in mutations.rules(data):
            yield name, rule["id"], data | {"steps": [data["steps"][path[1]] | {"rewrite": rule}]}


def sampled(mutants, size):
    """So many for each rule and each definition, always the same."""
    by_place = defaultdict(list)
    for mutant in mutants:
        by_place[mutant[1].partition(":")[0]].append(mutant)
    return [
        each for place, found in by_place.items() for each in random.Random(place).sample(found, min(size, len(found)))
    ]


@functools.cache
def real_models(folders):
    """The smallest first, each with its ops."""
    paths = sorted((path for each in folders for path in each.glob("*.onnx")), key=lambda path: path.stat().st_size)
    return {path: {node.op_type for node in onnx.load(path, load_external_data=False).graph.node} for path in paths}


def subjects(name, rule, path, folders, worker):
    """Each model to try, with its title, the parameters, the number of runs, and whether a refusal is right."""
    for case in testing.cases(name):
        if case.item.name("rule") == rule:
            model = onnx.load(case.model) if isinstance(case.model, Path) else case.model
            is_refused = "refused" in case.item.entries("expect")
            yield f"test: {case.name}", model, case.item.entries("with"), RUNS_OF_A_TEST, is_refused
    with contextlib.suppress(Error):  # it needs parameters
        recipe, found = applying.load_recipe(path, {}), 0
        for file, ops in real_models(folders).items():
            may_match = not rule or recipe_names_some(path, ops)
            result = outcome(recipe, file, "off", worker) if found < REAL_MODELS and may_match else None
            model = onnx.load(file) if result else None
            if result and [node.op_type for node in result.graph.node] != [node.op_type for node in model.graph.node]:
                found += 1
                yield file.name, model, {}, RUNS_OF_A_REAL_MODEL, False


def recipe_names_some(path, ops):
    """A pattern that names none of a model's ops, nor a class or a definition, is not worth trying on it."""
    named = set(re.findall(r"\b[A-Z]\w+", yaml.safe_load(Path(path).read_text())["steps"][0]["rewrite"]["match"])) - {
        "Op"
    }
    return not ops.isdisjoint(named) or not all(map(onnx.defs.has, named))


def measure(unit, folders, sample):
    """For each new result of each mutant: its kind, what it is, whether it is wrong, and whether it is refused."""
    (name, rule, data), rows, refused = unit, [], []
    imported = [yaml.safe_load(bundle.names()[each].read_text(encoding="utf-8")) for each in data.get("import", [])]
    mutants = sampled(mutations.mutants(data, imported), sample)
    with Worker() as worker, tempfile.TemporaryDirectory() as folder:
        paths = []
        for number, each in enumerate([data, *(mutant for _, _, mutant in mutants)]):
            paths.append(str(Path(folder, f"{number}.yaml")))
            Path(paths[-1]).write_text(
                yaml.safe_dump(each | {"name": Path(name).name}, sort_keys=False), encoding="utf-8"
            )
        loaded = {}
        for title, model, params, runs, is_to_refuse in subjects(name, rule, paths[0], folders, worker):
            recipe = applying.load_recipe(paths[0], params)
            right = outcome(recipe, model, "off", worker)
            if right and not is_to_refuse and not outcome(recipe, model, "rules", worker):
                refused.append(f"{rule or name} on {title}")
            try:
                search = Search(model if keeps_results(data) else right, right or model, runs)
            except Exception:  # onnxruntime cannot load it, or the recipe refuses it
                continue
            if search.finds_fault_in(right or model):  # as when a run needs more memory than it gets
                print(f"no judge: {rule or name} on {title}", file=sys.stderr)
                continue
            for path, (kind, change, _) in zip(paths[1:], mutants, strict=True):
                key = path, repr(recipe.values)
                if key not in loaded:
                    try:
                        loaded[key] = applying.load_recipe(path, params)
                    except Error:
                        loaded[key] = None
                result = loaded[key] and outcome(loaded[key], model, "off", worker)
                if result and result != right and result.graph != model.graph:
                    is_refused = not outcome(loaded[key], model, "rules", worker)
                    rows.append((kind, f"{name}, {change}", title, search.finds_fault_in(result), is_refused))
    print(name, rule or "", len(rows), "results", file=sys.stderr)
    return rows, refused


def keeps_results(data):
    """Otherwise a mutant is held against what the bundled recipe gives."""
    steps = (step.keys() - {"when", "repeat"} for step in data["steps"])
    return all(keys <= {"rewrite", "fold", "opset", "require"} for keys in steps) and "changes_results" not in str(data)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recipes", nargs="*", default=[*bundle.recipes(), *bundle.lowerings()])
    parser.add_argument("--sample", type=int, default=2, help="mutants for each rule and each definition")
    parser.add_argument("--models", type=Path, action="append", default=[])
    arguments = parser.parse_args()
    with ProcessPoolExecutor(2) as pool:
        work = functools.partial(measure, folders=tuple(arguments.models), sample=arguments.sample)
        measured = list(pool.map(work, chosen := list(units(arguments.recipes))))
    print(sum(len(list(mutations.rules(data))) for _, _, data in chosen), "rules")
    rows, refused = ([item for each in side for item in each] for side in zip(*measured, strict=True))
    wrong = [row for row in rows if row[3]]
    for _, mutant, title, is_wrong, is_refused in rows:
        if is_wrong != is_refused:
            print("survives:" if is_wrong else "refused, though the search finds nothing:", mutant, "| on", title)
    for line in refused:
        print("a bundled rule is refused:", line)
    print("| Mistake | Wrong results | Refused |\n|---|--:|--:|")
    caught = Counter(row[0] for row in wrong if row[4])
    for kind, number in sorted(Counter(row[0] for row in wrong).items()):
        print(f"| {kind.capitalize()} | {number:,} | {caught[kind]:,} |")
    share = caught.total() / max(len(wrong), 1)
    escaped = {row[1] for row in wrong if not row[4]}
    print(f"| All | {len(wrong):,} | {caught.total():,} ({share:.1%}) |")
    print(f"{len({row[1] for row in wrong}):,} mutants are wrong on some model; {len(escaped):,} survive on some")
    sys.exit(int(share < TARGET or bool(refused)))


if __name__ == "__main__":
    main()
