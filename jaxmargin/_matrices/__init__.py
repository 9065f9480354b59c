"""Rows, kernels and Gram matrices. Each answers for itself: callers never test its type."""
