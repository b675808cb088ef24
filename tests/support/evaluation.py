from nextmarker.clinical.prognosis.costs import build_decision_costs, build_placeholder_costs, override_costs
from nextmarker_training.prognosis.evaluation.design import build_design
from nextmarker_training.prognosis.evaluation.runs import run_cross_validation
from nextmarker_training.study.evaluation_plan import EvaluationPlan


def build_test_design(cohort, study, sweep=False, **plan):
    """With `plan`, if any, in place of the study's [evaluation] section."""
    if plan:
        study = study.model_copy(update={"evaluation": EvaluationPlan(**plan)})
    costs = override_costs(
        build_placeholder_costs(marker.name for marker in cohort.markers), study.declared_costs, "study"
    )
    return build_design(cohort, study, build_decision_costs(costs), sweep=sweep)


def cross_validate_variant(cohort, study, variant="linear", folds=4, **plan):
    design = build_test_design(cohort, study, **plan)
    return run_cross_validation(cohort, study, design, [variant], fold_count=folds, seed=0, workers=1)
