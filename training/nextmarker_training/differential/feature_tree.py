"""A differential study file's groups and tests, checked against the table."""

from nextmarker.clinical.differential.model import FeatureGroup, FurtherTest
from nextmarker.errors import InputError
from nextmarker_training.study.tabular import DifferentialStudy
from nextmarker_training.tabular.dataset import TabularDataset

MAX_DEPTH = 8


def build_feature_tree(dataset: TabularDataset, study: DifferentialStudy) -> FeatureGroup:
    """The study's groups under a root, which also holds every feature that is in none."""
    group_key_by_index: dict[int, str] = {}

    def validate_groups(groups: dict[str, FeatureGroup], path: str, depth: int) -> dict[str, FeatureGroup]:
        result = {}
        for name, group in groups.items():
            key = f"{path}groups.{name}"
            if depth > MAX_DEPTH:
                raise InputError(f"The study file's {key} is nested more than {MAX_DEPTH} groups deep.")
            if not group.features and not group.groups:
                raise InputError(f"The study file's {key} is empty. Give it features or groups.")
            names = []
            for index in dataset.get_feature_indices(group.features, f"The study file's {key}"):
                names.append(dataset.features[index].name)
                if index in group_key_by_index:
                    raise InputError(
                        f"The study file has {names[-1]} in both {group_key_by_index[index]} and {key}."
                    )
                group_key_by_index[index] = key
            subgroups = validate_groups(group.groups, f"{key}.", depth + 1)
            result[name] = FeatureGroup(label=group.label, features=tuple(names), groups=subgroups)
        return result

    groups = validate_groups(study.groups, "", 1)
    ungrouped_names = [
        feature.name for index, feature in enumerate(dataset.features) if index not in group_key_by_index
    ]
    return FeatureGroup(features=tuple(ungrouped_names), groups=groups)


def build_further_tests(dataset: TabularDataset, study: DifferentialStudy) -> dict[str, FurtherTest]:
    """The study's tests, with feature names spelled as in the table."""
    tests, used_indices = {}, set[int]()
    for name, test in study.tests.items():
        key = f"The study file's tests.{name}"
        columns = dataset.get_feature_indices(test.features, key)
        if not columns or len(used_indices.union(columns)) < len(used_indices) + len(columns):
            raise InputError(f"{key} needs features of its own, each named once.")
        used_indices.update(columns)
        for result_name, result in (("positive", test.positive), ("negative", test.negative)):
            if result is None:
                continue
            declared_indices = dataset.get_feature_indices(result, f"{key}.{result_name}")
            if sorted(declared_indices) != sorted(columns):
                raise InputError(
                    f"{key}.{result_name} needs a value for each of the test's features, and no others."
                )
            try:
                for index, value in zip(declared_indices, result.values(), strict=True):
                    dataset.features[index].encode_value(value)
            except InputError as error:
                raise InputError(f"{key}.{result_name}: {error}") from error
        tests[name] = test.model_copy(
            update={"features": tuple(dataset.features[index].name for index in columns)}
        )
    return tests
