"""Statistical inverse problems: estimate a function that is seen only through integrals."""
