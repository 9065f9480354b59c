"""One quadratic program, the methods that solve it, and the certificate that they share."""
