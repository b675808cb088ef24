"""Decision costs, the value of information, decision rules, the planner and backward induction."""
