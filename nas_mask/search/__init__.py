"""Search spaces, the Optuna study and Pareto maths."""
