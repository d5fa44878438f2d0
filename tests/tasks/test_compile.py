from importlib import import_module

from nearkin.search.structures.registry import STRUCTURES
from nearkin.tasks import compile as compile_task
from nearkin.tasks.compile import compile_dense_search


def test_euclidean_job_searches_every_structure(monkeypatch):
    compiled_classes = []
    compile_structure = compile_task._compile_structure

    def record_structure(structure_class, workload):
        compile_structure(structure_class, workload)
        compiled_classes.append(structure_class)

    monkeypatch.setattr(compile_task, "_compile_structure", record_structure)
    compile_dense_search("euclidean", "float32")
    assert compiled_classes == STRUCTURES


def test_estimator_jobs_call_their_kernels(monkeypatch):
    called_names = set()
    for module, name in [
        ("nearkin.estimators.knnn.scoring", "diagonalize_matrices"),
        ("nearkin.estimators.recommender.scoring", "rank_and_attribute_items"),
    ]:
        kernel = getattr(import_module(module), name)

        def record_call(*args, kernel=kernel):
            called_names.add(kernel.__name__)
            return kernel(*args)

        monkeypatch.setattr(f"{module}.{name}", record_call)
    compile_task.compile_estimators("float64")
    compile_task.compile_recommender()
    assert called_names == {"diagonalize_matrices", "rank_and_attribute_items"}
