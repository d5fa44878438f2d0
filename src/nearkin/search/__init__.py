"""`Index`, and the backends, index structures and planner behind it."""
