"""Shares the planner's search between patients with a similar pattern of tests.

The search runs on a reference patient that is built from the cache key alone, so an answer never depends on
earlier requests. The sets of tests that it keeps are then valued exactly for the real patient.
"""

import hashlib

import numpy as np

from nextmarker.clinical.prognosis.model import PatientData, PrognosisModel
from nextmarker.stats.arrays import MarkerTimes
from nextmarker.stats.decision.constraints import PlanConstraints
from nextmarker.stats.decision.costs import DecisionCosts
from nextmarker.stats.decision.lattice import Lattice
from nextmarker.stats.decision.planner import Planner

MAX_CACHED_LATTICES = 4096
AGE_RESOLUTION_YEARS = 10
VISIT_SEPARATION_YEARS = 1e-4


def find_lattice(
    model: PrognosisModel,
    patient: PatientData,
    candidates: MarkerTimes,
    decision_costs: DecisionCosts,
    constraints: PlanConstraints,
) -> Lattice:
    resolution = model.schedule.step / 2
    order = np.lexsort(patient.tests[::-1])
    markers, result_count = patient.tests.markers[order], len(order)
    times = np.concatenate([patient.tests.times[order], candidates.times, [patient.now, patient.origin]])
    times = (times / resolution).round() * resolution
    now, origin = times[-2:].tolist()
    # Rounded down within the work-up, so that it cannot reach the horizon.
    confirmed_at = min(origin + (patient.confirmed_at - patient.origin) // resolution * resolution, now)
    age = model.age_range[0] if model.age_range else 0.0
    if model.has_age_dependent_shift:
        age = (float(patient.covariates["age"]) // AGE_RESOLUTION_YEARS + 0.5) * AGE_RESOLUTION_YEARS
    scalars = np.array([result_count, len(candidates.times), confirmed_at, age])
    arrays = (scalars, markers, candidates.markers, times, decision_costs.to_array(), *constraints)
    key, cache = hashlib.blake2b(b"".join(array.tobytes() for array in arrays)).digest(), model.lattice_cache
    if (lattice := cache.get(key)) is None:
        covariates = {} if model.has_risk_curve else {"age": age}
        tests = MarkerTimes(markers, times[:result_count])
        reference = PatientData(covariates, tests, np.zeros(result_count), confirmed_at, now, origin=origin)
        # Visits that round to one time stay in order. Otherwise rounding errors would choose between them.
        candidate_times = times[result_count:-2] + VISIT_SEPARATION_YEARS * (constraints.visits - 1)
        prediction = model.predict_candidates(reference, MarkerTimes(candidates.markers, candidate_times))
        planner = Planner(
            prediction.build_states(), prediction.distribution, decision_costs, now, constraints
        )
        lattice = planner.induction.prune_lattice()
        if len(cache) >= MAX_CACHED_LATTICES:
            cache.clear()
        cache[key] = lattice
    return lattice
