"""From a frame and a specification to the arrays that solvers take."""
